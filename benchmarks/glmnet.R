# Usage: Rscript glmnet.R FOLDER N P JOB VARIANT THRESH SECONDS FOLDS
# Reads X, y and lams from FOLDER as raw doubles, writes the coefficients there, prints the times.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2])
p <- as.integer(args[3])
job <- args[4]
variant <- strsplit(args[5], "+", fixed = TRUE)[[1]]
read <- function(name, count) readBin(file.path(args[1], name), "double", count)
X <- matrix(read("X", n * p), n, p)
y <- read("y", n)
lams <- read("lams", 1e4)
glmnet.control(fdev = 0, devmax = 1, pmin = 1e-15)
if (length(variant) > 1) doParallel::registerDoParallel(cores = 2)
fit_with <- function(solver, ...) solver(X, y, lambda = lams, thresh = as.numeric(args[6]),
                                         maxit = 1e9, ...)
run <- function() switch(job,
  "lasso" = fit_with(glmnet, standardize = FALSE, intercept = FALSE, type.gaussian = variant),
  "lasso-cv" = fit_with(cv.glmnet, foldid = (1:n - 1) %% as.integer(args[8]) + 1,
                        type.gaussian = variant[1], parallel = length(variant) > 1),
  fit_with(glmnet, family = job, standardize = FALSE, type.logistic = variant))
times <- c()
repeat {
  start <- Sys.time()
  fit <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (sum(times) >= as.numeric(args[7])) break
}
coef <- switch(job,
  "lasso" = fit$beta,
  "lasso-cv" = rbind(fit$glmnet.fit$beta, fit$cvm),
  rbind(fit$beta, fit$a0))
writeBin(as.vector(as.matrix(coef)), file.path(args[1], "coef"))
cat(times)
