caravan_library(quant USES base)
