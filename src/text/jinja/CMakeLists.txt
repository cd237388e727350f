pkg_check_modules(JINJA_UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
caravan_library(jinja USES base LINKS PkgConfig::JINJA_UTF8PROC)
# The files are small and share their headers, so together they compile much sooner.
set_target_properties(caravan_jinja PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10
                      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
