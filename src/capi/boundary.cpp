#include "capi/boundary.h"

#include "chat/prompt.h"
#include "runtime/host.h"
#include "text/unicode.h"

namespace caravan::capi {
namespace {

caravan_error out_of_memory{CARAVAN_RUN_FAILED, "the system refused more memory; close other models or programs"};

// One block holds the error and its message.
caravan_error* make_error(int code, std::string_view message) noexcept {
  auto* error = static_cast<caravan_error*>(std::calloc(1, sizeof(caravan_error) + message.size() + 1));
  if (error == nullptr) return &out_of_memory;
  char* text = reinterpret_cast<char*>(error + 1);
  message.copy(text, message.size());
  *error = {code, text};
  return error;
}

}  // namespace

caravan_error* current_error() noexcept {
  try {
    throw;
  } catch (const Cancelled& error) {
    return make_error(CARAVAN_CANCELLED, error.what());
  } catch (const LoadFailure& error) {
    return make_error(CARAVAN_LOAD_FAILED, error.what());
  } catch (const ContextExceeded& error) {
    return make_error(CARAVAN_CONTEXT_EXCEEDED, error.what());
  } catch (const ModelFailure& error) {
    return make_error(CARAVAN_RUN_FAILED, error.what());
  } catch (const Error& error) {
    return make_error(CARAVAN_BAD_INPUT, error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_error(CARAVAN_RUN_FAILED, error.what());
  } catch (...) {
    return make_error(CARAVAN_RUN_FAILED, "a callback threw an exception");
  }
}

void release(void* memory) noexcept {
  if (memory != &out_of_memory) std::free(memory);
}

std::string_view checked_text(std::string_view text, std::string_view name) {
  const size_t valid = unicode::valid_prefix(text);
  if (valid < text.size()) fail("{} is not UTF-8 at byte {}", name, valid);
  return text;
}

}  // namespace caravan::capi
