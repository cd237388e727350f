caravan_library(chat USES engine grammar text)
