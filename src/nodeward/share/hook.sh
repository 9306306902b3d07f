# Starts the Python part of this file. Slurm fails a job whose prolog fails, and a backup controller may lack our
# Python, so nothing here depends on it: with no Python the daemon gets no hint, and the site's program still runs.
start='import sys; exec(open(sys.argv.pop(1), "rb").read().partition(b"\n# The Python part.\n")[2])'

if [ -z "$site_program" ]; then
    command -v "$python" >/dev/null || python=python3
    "$python" -ISc "$start" "$0" "$@" 2>/dev/null
    exit 0
fi

for python in "$python" python3; do
    # The Python part ends by becoming the site's program, so a Python that is broken or too old must be found first.
    "$python" -ISc 'import _socket; list[str]' 2>/dev/null && exec "$python" -ISc "$start" "$0" "$@"
done

[ -n "$ours" ] || exec "$site_program" "$@"

# Prints the names of the second host list that are not in the first.
theirs=$(printf '%s\n' "$ours" "$1" | awk '
function visit(name) {
    if (NR == 1) ours[name]
    return NR == 2 && !(name in ours)
}
function emit(text) {
    printf "%s%s", comma, text
    comma = ","
}
function visit_range(stem, range, suffix,    ends, last, form, number, first) {
    last = split(range, ends, "-")
    form = "%0" length(ends[1]) "d"
    first = ""
    for (number = ends[1] + 0; number <= ends[last] + 1; number++) {
        if (number <= ends[last] + 0 && visit(stem sprintf(form, number) suffix)) {
            if (first == "") first = sprintf(form, number)
        } else if (first != "") {
            if (first + 0 == number - 1) emit(stem first suffix)
            else emit(stem "[" first "-" sprintf(form, number - 1) "]" suffix)
            first = ""
        }
    }
}
{
    words = split($0, word, ",")
    for (place = 1; place <= words; place++) {
        item = word[place]
        while (index(item, "[") && !index(item, "]") && place < words) item = item "," word[++place]
        if (!(opens = index(item, "["))) {
            if (visit(item)) emit(item)
            continue
        }
        closes = index(item, "]")
        ranges = split(substr(item, opens + 1, closes - opens - 1), range, ",")
        for (each = 1; each <= ranges; each++)
            visit_range(substr(item, 1, opens - 1), range[each], substr(item, closes + 1))
    }
}')
[ -n "$theirs" ] || exit 0
shift
# That file may name our nodes, and only Python can rewrite it.
unset SLURM_RESUME_FILE
exec "$site_program" "$theirs" "$@"
