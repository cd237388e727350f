#compdef caravan
# The program knows its own commands, options and models: see src/cli/completion.h.

local -a lines offers
local line failed=1
lines=("${(@f)$(${(Q)~words[1]} __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
for line in "${(@)lines[2,-1]}"; do
  offers+=("${${line%%$'\t'*}//:/\\:}${${line#*$'\t'}:+:${line#*$'\t'}}")
done

_describe caravan offers && failed=0
[[ $lines[1] == files ]] && _files && failed=0
return failed
