caravan_library(dialects USES chat)
# Little time is spent here, and the many temporaries of JSON literals are slow to optimise further.
target_compile_options(caravan_dialects PRIVATE -O1)
