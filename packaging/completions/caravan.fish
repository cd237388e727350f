# The program knows its own commands, options and models: see src/cli/completion.h.

function __caravan_complete
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    set -l lines ($program __complete $words[2..] "$typed" 2>/dev/null)
    string join \n -- $lines[2..]
    if test "$lines[1]" = files
        __fish_complete_path "$typed"
    end
end

complete --command caravan --no-files --arguments '(__caravan_complete)'
