# Usage: Rscript glmnet.R FOLDER N P TYPE THRESH SECONDS
# Reads X, y and lams from FOLDER as raw doubles, writes the coefficients there, prints the times.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2])
p <- as.integer(args[3])
read <- function(name, count) readBin(file.path(args[1], name), "double", count)
X <- matrix(read("X", n * p), n, p)
y <- read("y", n)
lams <- read("lams", 1e4)
glmnet.control(fdev = 0, devmax = 1)
run <- function() glmnet(X, y, lambda = lams, standardize = FALSE, intercept = FALSE,
                         type.gaussian = args[4], thresh = as.numeric(args[5]), maxit = 1e9)
times <- c()
repeat {
  start <- Sys.time()
  fit <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  if (sum(times) >= as.numeric(args[6])) break
}
writeBin(as.vector(as.matrix(fit$beta)), file.path(args[1], "coef"))
cat(times)
