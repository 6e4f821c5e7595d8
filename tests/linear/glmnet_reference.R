# Writes glmnet_reference.json: seeded data, and what a tightly converged glmnet makes of it.
# Usage: Rscript glmnet_reference.R > glmnet_reference.json
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, pmin = 1e-15, epsnr = 1e-14, mxitnr = 1000)
set.seed(1)
n <- 60
X <- round((matrix(rnorm(n * 6), n) + rnorm(n) / 2) %*% diag(c(1, 2, 0.5, 3, 1, 1)) + 1, 2)
eta <- drop(scale(X) %*% c(1, -0.8, 0.5, 0, 0, 0))
weights <- round(runif(n, 0.3, 3), 1)
offsets <- round(matrix(rnorm(n * 3), n) / 3, 2)
factors <- c(1, 0.5, 2, 0, 1.5, 1)  # They sum to p, so glmnet leaves them as they are.
folds <- sample(rep(1:5, c(10, 11, 12, 13, 14)))
responses <- list(
  gaussian = round(eta + rnorm(n), 2),
  binomial = rbinom(n, 1, plogis(1.5 * eta)),
  poisson = rpois(n, exp(eta / 2 + offsets[, 1])),
  multinomial = max.col(cbind(eta, -eta, 0) - log(-log(matrix(runif(n * 3), n)))) - 1)
metrics <- list(gaussian = c("mse", "mae"), binomial = c("deviance", "class", "auc", "mse"),
                poisson = c("deviance", "mae"), multinomial = c("deviance", "class"))
lams <- 0.4 * 0.7^(0:11)

numbers <- function(x) paste0("[", paste(sprintf("%.10g", x), collapse = ","), "]")
object <- function(x) paste0("{", paste0('"', names(x), '":', unlist(x), collapse = ",\n"), "}")
flat <- function(part) numbers(if (is.list(part)) sapply(part, as.matrix) else as.matrix(part))
one <- function(family) {
  y <- responses[[family]]
  offset <- if (family == "multinomial") offsets else offsets[, 1]
  run <- function(solver, ...) solver(X, y, family = family, weights = weights, offset = offset,
    penalty.factor = factors, lambda = lams, thresh = 1e-22, maxit = 1e8, ...)
  fit <- run(glmnet)
  curves <- sapply(metrics[[family]], function(metric) {
    cv <- run(cv.glmnet, foldid = folds, type.measure = metric)
    object(lapply(cv[c("cvm", "cvsd", "lambda.min", "lambda.1se")], numbers))
  })
  found <- list(y = numbers(y), beta = flat(fit$beta), a0 = numbers(fit$a0), cv = object(curves))
  if (family == "multinomial") found$grouped <- flat(run(glmnet, type.multinomial = "grouped")$beta)
  object(found)
}
data <- list(X = X, weights = weights, offsets = offsets, factors = factors, folds = folds, lams = lams)
cat(object(c(lapply(data, numbers), sapply(names(responses), one))), "\n", sep = "")
