pkg_check_modules(JINJA_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
caravan_library(jinja USES base LINKS PkgConfig::JINJA_UTF8PROC)
# The files are small and share their headers, so together they compile in under half the time.
set_target_properties(caravan_jinja PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
