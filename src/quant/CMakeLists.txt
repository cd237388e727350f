caravan_library(quant USES base)
# Quantizing while loading relies on the compiler's vectoriser.
target_compile_options(caravan_quant PRIVATE -O3)
