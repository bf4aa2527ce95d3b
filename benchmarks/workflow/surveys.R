# Simulated surveys, with their replicate weights and survey's own results. Run by surveys.py.
suppressMessages(library(survey))
folder <- commandArgs(TRUE)[1]

simulated <- function(clusters, certain = FALSE) {
  psu <- rep(seq_len(sum(clusters)), sample(3:12, sum(clusters), TRUE))
  stratum <- rep(seq_along(clusters), clusters)[psu]
  w <- rgamma(length(psu), 2) + rnorm(max(psu))[psu] * (1 + stratum %% 3) / 2 + stratum / 4
  population <- ifelse(stratum == 1, clusters[1], 1e9)
  rows <- data.frame(psu, stratum, w, population, v = runif(length(psu), 5, 30))
  svydesign(~psu, strata = if (length(clusters) > 1) ~stratum, weights = ~v, data = rows,
            fpc = if (certain) ~population)
}

unequal <- c(2, 3, 4, 8, 13)
cases <- list(
  list("JK1", 30), list("JKn", unequal), list("JKn", rep(2, 15)), list("JKn", unequal, TRUE),
  list("BRR", rep(2, 15)), list("BRR", rep(2, 16)), list("Fay", rep(2, 15)),
  list("bootstrap", 30), list("bootstrap", 150), list("bootstrap", unequal),
  list("bootstrap", rep(2, 15)), list("subbootstrap", unequal), list("subbootstrap", rep(2, 15)),
  list("subbootstrap", rep(c(2, 3, 5), 20))
)
set.seed(1)
for (k in seq_len(10 * length(cases))) {
  case <- cases[[k %% length(cases) + 1]]
  design <- do.call(simulated, case[-1])
  replicated <- as.svrepdesign(design, type = case[[1]], fay.rho = 0.3 * (case[[1]] == "Fay"))
  table <- cbind(design$variables$w, weights(design), weights(replicated, "analysis"))
  write.table(table, file.path(folder, k), row.names = FALSE, col.names = FALSE)
  cat(k, case[[1]], SE(svymean(~w, replicated)), SE(svytotal(~w, replicated)), degf(replicated), "\n")
}
