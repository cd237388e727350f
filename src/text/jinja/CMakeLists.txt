pkg_check_modules(JINJA_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
caravan_library(jinja USES base LINKS PkgConfig::JINJA_UTF8PROC)
