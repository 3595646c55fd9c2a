# Simulates two small tables and writes the results of glmnet and qgraph on them to fixtures/.
# Usage, in this directory: Rscript write_fixtures.R
# The IsingFit package is not run: its documented rule is applied to glmnet's paths.
suppressMessages({
  library(glmnet)
  library(qgraph)
})
set.seed(1)
sample_count <- 200
feature_count <- 12
feature_names <- paste0("x", seq_len(feature_count))

write_fixture <- function(table, name, ...) write.csv(table, file.path("fixtures", paste0(name, ".csv")), quote = FALSE, ...)

# A ring with two chords; every third edge is negative.
simulate_gaussian <- function() {
  pairs <- rbind(cbind(1:feature_count, c(2:feature_count, 1)), c(1, 7), c(3, 9))
  partial_correlation <- matrix(0, feature_count, feature_count, dimnames = list(feature_names, feature_names))
  partial_correlation[pairs] <- runif(nrow(pairs), 0.3, 0.42) * rep_len(c(1, 1, -1), nrow(pairs))
  precision <- diag(feature_count) - partial_correlation - t(partial_correlation)
  matrix(rnorm(sample_count * feature_count), sample_count) %*% chol(solve(precision))
}

# One row per response: its intercept, then its slopes, with 0 for the response itself.
fit_nodes <- function(data, fit_node) {
  coefficients <- matrix(0, feature_count, feature_count + 1, dimnames = list(feature_names, c("intercept", feature_names)))
  for (node in seq_len(feature_count)) coefficients[node, -(node + 1)] <- fit_node(data[, -node], data[, node])
  signif(coefficients, 8)
}

fit_fixed_lambda <- function(family, lambda) {
  function(x, y) as.numeric(coef(glmnet(x, y, family, lambda = lambda, control = list(thresh = 1e-12))))
}

# IsingFit's defaults: glmnet's grid, and EBIC with gamma = 0.25 at the penalised fit.
fit_by_ebic <- function(x, y) {
  path <- glmnet(x, y, "binomial", control = list(thresh = 1e-12))
  ebic <- deviance(path) + path$df * (log(sample_count) + 2 * 0.25 * log(feature_count - 1))
  as.numeric(coef(path)[, which.min(ebic)])
}

gaussian <- round(simulate_gaussian(), 3)
binary <- (simulate_gaussian() > 0.2) + 0
write_fixture(gaussian, "gaussian", row.names = FALSE)
write_fixture(binary, "binary", row.names = FALSE)
write_fixture(fit_nodes(gaussian, fit_fixed_lambda("gaussian", 0.1)), "glmnet_gaussian")
write_fixture(fit_nodes(binary, fit_fixed_lambda("binomial", 0.05)), "glmnet_binary")

slopes <- fit_nodes(binary, fit_by_ebic)[, -1]
write_fixture((slopes + t(slopes)) / 2 * (slopes != 0 & t(slopes) != 0), "isingfit_rule")

weights <- round(suppressWarnings(EBICglasso(cor(gaussian), sample_count, gamma = 0.5, verbose = FALSE)), 8)
write_fixture(weights, "qgraph_ebicglasso")
measures <- centrality(qgraph(weights, directed = FALSE, DoNotPlot = TRUE))
write_fixture(
  with(measures, data.frame(
    strength = OutDegree, expected_influence = OutExpectedInfluence, closeness = Closeness, betweenness = Betweenness,
    row.names = feature_names
  )),
  "qgraph_centrality"
)
writeLines(
  c(R.version.string, paste("glmnet", packageVersion("glmnet")), paste("qgraph", packageVersion("qgraph"))),
  file.path("fixtures", "versions.txt")
)
