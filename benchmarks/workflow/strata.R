# Simulated surveys, with survey's own standard errors. Run by strata.py.
suppressMessages(library(survey))
folder <- commandArgs(TRUE)[1]

cases <- list(rep(2, 15), c(2, 3, 4, 8, 13), rep(c(2, 3, 5), 10))
set.seed(1)
for (k in seq_len(15)) {
  sizes <- cases[[k %% 3 + 1]]
  psu <- rep(seq_len(sum(sizes)), sample(10:30, sum(sizes), TRUE))
  stratum <- rep(seq_along(sizes), sizes)[psu]
  group <- rbinom(length(psu), 1, runif(max(psu))[psu])
  w <- rgamma(length(psu), 2) + rnorm(max(psu))[psu] / 2 + stratum / 4 + group
  rows <- data.frame(w, v = runif(length(psu), 5, 30), stratum, label = sequence(sizes)[psu], group)
  write.table(rows, file.path(folder, k), row.names = FALSE, col.names = FALSE)
  design <- svydesign(~label, strata = ~stratum, weights = ~v, data = rows, nest = TRUE)
  means <- svyby(~w, ~group, design, svymean, covmat = TRUE)
  cat(k, SE(svymean(~w, design)), SE(svytotal(~w, design)), SE(svycontrast(means, c(-1, 1))),
      SE(means)[2], SE(svyby(~w, ~group, design, svytotal))[2], degf(design), "\n")
}
