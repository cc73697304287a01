"""`warmstart completion`: a script that reads the commands and their options from --help."""

from warmstart_core.flags import Parser

_DESCRIPTION = """Print a script that makes the shell complete commands and options.

examples:
  source <(warmstart completion bash)
  source <(warmstart completion zsh)"""
# Its arguments are the words that are typed already, and it prints what may follow them.
_WORDS = r"""_warmstart_words() {
  local program=$1 command=${2-} more=${3-}
  if [ -z "$command" ] || [ "$command $more" = "cache " ]; then
    "$program" $command --help | sed -n 's/^  \([a-z][a-z]*\)  .*/\1/p'
  elif [ "$command $more" = "weights " ]; then
    echo push
  elif [ "$command" = completion ]; then
    printf '%s\n' bash zsh
  else
    [ "$command" = cache ] || more=
    "$program" "$command" $more --help | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z0-9-]*\).*/\2/p'
  fi 2>/dev/null
}
"""
_SCRIPTS = {
    "bash": r"""_warmstart() {
  local typed=("${COMP_WORDS[@]:0:COMP_CWORD}")
  [[ " ${typed[*]} " != *" -- "* ]] || return
  COMPREPLY=($(compgen -W "$(_warmstart_words "${typed[@]}")" -- "$2"))
  [[ ${COMPREPLY[0]-} != -* || $2 == -* ]] || COMPREPLY=()
}
complete -o bashdefault -o default -F _warmstart warmstart""",
    "zsh": r"""_warmstart() {
  local end=${words[(i)--]} found
  if ((end < CURRENT)); then
    shift $end words
    ((CURRENT -= end))
    _normal
    return
  fi
  found=(${(f)"$(_warmstart_words ${words[1,CURRENT-1]})"})
  if [[ $found[1] == -* && $PREFIX != -* ]]; then _files; else compadd -a found; fi
}
(($+functions[compdef])) || { autoload -U compinit && compinit; }
compdef _warmstart warmstart""",
}


def main(arguments: list[str]) -> int:
    parser = Parser("completion", _DESCRIPTION)
    parser.epilog = None
    parser.add_argument("shell", choices=list(_SCRIPTS))
    print(_WORDS + _SCRIPTS[parser.parse_args(arguments).shell])
    return 0
