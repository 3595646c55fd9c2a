# Logistic lasso paths per node, on a grid or by IsingFit's rule. The calling convention is in external.py.
suppressMessages(library(glmnet))

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
settings <- as.numeric(arguments[-(1:5)])
x <- matrix(readBin(file.path(folder, "x"), "double", n * p), n, p)
if (arguments[4] == "sparse") x <- as(x, "CsparseMatrix")

usable <- function(y) sum(y) >= 2 && sum(y) <= n - 2

# A column of (matrix, row, column, value) per slope, where `beta` lacks the node's own row.
entries <- function(beta, j, first = 0) {
  k <- beta@i
  step <- rep(seq_len(ncol(beta)) - 1, diff(beta@p))
  rbind(first + step, rep(j - 1, length(k)), k + (k >= j - 1), beta@x)[, beta@x != 0]
}

on_grid <- function(j, tol, alphas) {
  y <- x[, j]
  if (!usable(y)) return(NULL)
  lambda <- alphas * sqrt(mean(y) * (1 - mean(y)))
  fit <- glmnet(x[, -j], y, "binomial", lambda = lambda, control = list(thresh = tol))
  if (length(fit$lambda) < length(lambda)) message("glmnet stopped node ", j - 1, " early")
  entries(fit$beta, j)
}

by_ebic <- function(j, x, gamma, resample) {
  y <- x[, j]
  if (!usable(y)) return(NULL)
  fit <- glmnet(x[, -j], y, "binomial")
  ebic <- deviance(fit) + fit$df * (log(n) + 2 * gamma * log(p - 1))
  entries(fit$beta[, which.min(ebic), drop = FALSE], j, resample)
}

# R loads methods on their first call, which is no part of a fit.
invisible(suppressWarnings(by_ebic(1, x[, 1:3], 0, 0)))

start <- Sys.time()
if (arguments[5] == "path") {
  found <- parallel::mclapply(1:p, on_grid, settings[2], settings[-(1:2)], mc.cores = settings[1])
} else {
  resamples <- settings[2]
  set.seed(settings[3])
  found <- lapply(seq_len(max(resamples, 1)) - 1, function(resample) {
    rows <- if (resamples > 0) x[sample.int(n, replace = TRUE), ] else x
    lapply(1:p, by_ebic, rows, settings[1], resample)
  })
}
seconds <- as.numeric(Sys.time() - start, units = "secs")

found <- unlist(found, use.names = FALSE)
if (is.character(found)) stop(grep("Error", found, value = TRUE)[1])
writeBin(c(seconds, found), file.path(folder, "result"))
