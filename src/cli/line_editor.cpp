#include "cli/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>

#include "base/error.h"

namespace caravan {
namespace {

// libedit drops the bytes that the locale cannot decode, and containers and SSH sessions often have no locale.
void use_utf8_locale() {
  for (const char* locale : {"C.UTF-8", "en_US.UTF-8", ""}) {
    if (std::setlocale(LC_CTYPE, locale) != nullptr) return;
  }
}

const char* prompt(EditLine*) { return "> "; }

}  // namespace

LineEditor::LineEditor() : history_(nullptr, history_end), editor_(nullptr, el_end) {
  use_utf8_locale();
  history_.reset(history_init());
  editor_.reset(el_init("caravan", stdin, stderr, stderr));
  if (!history_ || !editor_) fail("cannot set up line editing; give a PROMPT or pipe one in");

  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, 1000);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_PROMPT, prompt);
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_SIGNAL, 1);
  el_set(editor_.get(), EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor_.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(editor_.get(), EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(editor_.get(), nullptr);
}

std::optional<std::string> LineEditor::read() {
  el_resize(editor_.get());
  int length = 0;
  const char* text = el_gets(editor_.get(), &length);
  if (text == nullptr || length <= 0) return std::nullopt;
  std::string line = text;
  line.erase(line.find_last_not_of("\r\n") + 1);
  if (!line.empty()) {
    HistEvent event;
    history(history_.get(), &event, H_ENTER, line.c_str());
  }
  return line;
}

}  // namespace caravan
