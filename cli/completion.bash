# shellcheck shell=bash
# Bash completion for arx. The commands and options come from `arx --help` and `arx COMMAND --help`.
_arx() {
  local word=${COMP_WORDS[COMP_CWORD]} arx=${1/#\~\//$HOME/} names
  COMPREPLY=()
  if ((COMP_CWORD == 1)); then
    names="--version $("$arx" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')"
  elif [[ $word == -* && " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]]; then
    names=$("$arx" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -nE 's/^  (-., )?(--[^ ]+).*/\2/p')
  else
    [[ ${COMP_WORDS[COMP_CWORD - 1]} != -- ]] || mapfile -t COMPREPLY < <(compgen -c -- "$word")
    return # with no match, bash completes a file's name
  fi
  mapfile -t COMPREPLY < <(compgen -W "--help $names" -- "$word")
}
complete -o default -F _arx arx
