# Usage: cmake -DNM=PROGRAM -DOBJECT=FILE -P symbols_test.cmake
# Kernels may export only their tables. Of any function that two objects define, the linker keeps one copy for
# everyone, and it might be the one built for AVX-512.
execute_process(COMMAND ${NM} --extern-only --defined-only ${OBJECT} OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" symbols "${listing}")
set(table " [DRS] _?_ZN7caravan(3cpu|5quant)[0-9]+[a-z0-9_]+_kernelsE$")
if(NOT symbols)
  message(FATAL_ERROR "${OBJECT} exports no table.")
endif()
list(FILTER symbols EXCLUDE REGEX "${table}")
if(symbols)
  list(JOIN symbols "\n  " names)
  message(FATAL_ERROR "${OBJECT} exports more than its tables. Give these internal linkage, or avoid them:\n  ${names}")
endif()
