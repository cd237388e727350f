#include "text/space_marking.h"

#include "text/spelling.h"

namespace caravan {
namespace {

std::string replaced(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result(text);
  replace_decoder(Pattern::literal(old), std::string(replacement))(result);
  return result;
}

}  // namespace

TextPipeline space_marking_pipeline(SpacePrefix prefix) {
  const std::string marker(kSpaceMarker);
  TextPipeline pipeline;
  if (prefix == SpacePrefix::every_if_missing || prefix == SpacePrefix::first_if_missing) {
    const auto scheme = prefix == SpacePrefix::first_if_missing ? PrependScheme::first : PrependScheme::always;
    pipeline.pre_tokenizers.push_back(metaspace_stage(marker, scheme, false));
  } else {
    if (prefix == SpacePrefix::every) pipeline.normalizers.push_back(prepend_normalizer(marker));
    pipeline.normalizers.push_back(replace_normalizer(Pattern::literal(" "), marker));
  }
  pipeline.decoder = {{replace_decoder(Pattern::literal(marker), " "), byte_fallback_decoder()},
                      prefix == SpacePrefix::none ? LeadingSpace::kept : LeadingSpace::one_dropped};
  return pipeline;
}

std::string with_markers(std::string_view text) { return replaced(text, " ", kSpaceMarker); }

std::string with_spaces(std::string_view spelling) { return replaced(spelling, kSpaceMarker, " "); }

}  // namespace caravan
