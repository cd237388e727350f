caravan_library(formats USES base quant)
