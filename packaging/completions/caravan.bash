# shellcheck shell=bash
# The program knows its own commands, options and models: see src/cli/completion.h.

_caravan() {
  local words=() rest=${COMP_LINE:0:COMP_POINT} piece index
  # Bash also splits at the colon of llama3.2:1b. Pieces with no space between them are one word.
  for ((index = 0; index <= COMP_CWORD; index++)); do
    piece=${COMP_WORDS[index]}
    if ((index == 0)) || [[ $rest == [[:space:]]* ]]; then words+=(""); fi
    rest=${rest#"${rest%%[![:space:]]*}"}
    words[${#words[@]} - 1]+=${rest:0:${#piece}}
    rest=${rest:${#piece}}
  done

  # Only the last piece, $2, is replaced.
  local typed=${words[${#words[@]} - 1]} kind word
  local kept=${typed%"$2"}
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r word _; do
      printf -v word %q "${word#"$kept"}"
      COMPREPLY+=("$word")
    done
  } < <("${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)

  [[ $kind == files ]] || return 0
  local files=()
  while IFS= read -r word; do files+=("$word"); done < <(compgen -f -- "$2")
  # Treating a hub name as a file's would hide its owner, so this is only for when there are files.
  ((${#files[@]})) || return 0
  compopt -o filenames 2>/dev/null
  COMPREPLY+=("${files[@]}")
}

complete -F _caravan caravan
