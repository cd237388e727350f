caravan_library(chat USES engine text)
