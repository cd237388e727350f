caravan_library(compute USES quant)
