caravan_library(base LINKS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
