# All the git that pinfold does for a task. Each step is an internal run: it runs as the task's user, in a sandbox with no
# network. No step obeys a hook or config of the agent's, and the one that can write the repository cannot
# see the checkout.
#
# This file has the functions. prepare.sh has those that make a checkout, and steps.sh the steps.
#
# Arguments: STEP DIRECTORY BRANCH BASE [COMMIT [TIP]]. A step that has the repository starts in it.
set -eu
step=$1 checkout=$2/checkout bundle=$2/branch.bundle branch=refs/heads/$3 base=$4 known=${5-}
# `trusted` has the repository's filters and ignore patterns, out of the agent's reach.
large=$2/branch.lfs trusted=$2/trusted incoming_base=$2/base errors=$TMPDIR/errors tab=$(printf '\t')

# Exit codes that git.rs tells apart.
NO_REPOSITORY=10 NO_COMMITS=11 NO_BASE=12 BORROWED=13 NO_CHECKOUT=14

export HOME="$TMPDIR" LC_ALL=C GIT_CONFIG_GLOBAL="$TMPDIR/gitconfig" GIT_CEILING_DIRECTORIES="${PWD%/*}"
export GIT_OPTIONAL_LOCKS=0 GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1
printf '[safe]\ndirectory = *\n[init]\ndefaultBranch = main\n' > "$GIT_CONFIG_GLOBAL"

git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.quotePath=false \
        -c gc.auto=0 -c maintenance.auto=false "$@"
}

commit_of() {
    git rev-parse --quiet --verify --end-of-options "$1^{commit}" 2> /dev/null
}

# Asks the agent's own .git. None of what is asked here can start a program.
theirs() {
    command git --git-dir="$checkout/.git" "$@" 2> /dev/null
}

# Makes a git directory of our own current, with the checkout's objects and files, and those of any repository in $1.
borrow() {
    format=sha1
    [ ${#base} = 40 ] || format=sha256
    git init --quiet --template= --object-format=$format "$TMPDIR/own"
    export GIT_DIR="$TMPDIR/own/.git" GIT_WORK_TREE="$checkout"
    printf '%s\n' "$@" "$checkout/.git/objects" > "$GIT_DIR/objects/info/alternates"
    [ ! -f "$checkout/.git/shallow" ] || cp "$checkout/.git/shallow" "$GIT_DIR/"
    # So that .gitattributes cannot pass text off as binary.
    mkdir "$GIT_DIR/info"
    [ ! -d "$trusted" ] || cp -R "$trusted/git/." "$GIT_DIR/"
    echo '* !diff' >> "$GIT_DIR/info/attributes"
    git config include.path "$trusted/filters"
    cd "$checkout"
    git cat-file -e "$base^{tree}" 2> /dev/null || exit $NO_BASE
}

# Reads the checkout's own index, and never writes it.
staged() {
    (export GIT_INDEX_FILE="$checkout/.git/index" && git "$@" 2> /dev/null)
}

# Lists the checkout's files afresh, since its own index can be told to overlook some. No content is copied.
survey() {
    git read-tree "$(theirs rev-parse --verify HEAD)" 2> /dev/null || git read-tree "$base"
    # What is ignored, and was added all the same.
    staged ls-files -z --stage --cached --ignored --exclude-standard | git update-index -z --index-info || true
    git update-index -q --ignore-submodules --refresh > /dev/null 2>&1 || true
    # git overlooks files in the directory of a submodule that is not checked out.
    git ls-files -z --stage | tr '\0' '\n' | sed -n "s/^160000 [^$tab]*$tab//p" | while IFS= read -r path; do
        [ -e "$path/.git" ] || [ -z "$(ls -A "./$path" 2>> "$errors")" ] || git update-index --force-remove -- "$path"
    done
    # git looks into a nested repository only once the index has an entry below it. `add` drops those again.
    for _ in 1 2 3; do
        git ls-files --others --exclude-standard 2> /dev/null |
            sed -n "s|^\(.*/\)\(\"*\)\$|100644 $base$tab\1.pinfold-none\2|p" > "$TMPDIR/nested"
        [ -s "$TMPDIR/nested" ] || break
        git update-index --index-info < "$TMPDIR/nested"
    done
    git add --intent-to-add --ignore-errors . 2>> "$errors" || true
}

refuse() {
    echo "$1" >&2
    exit 1
}

# Exits with NO_CHECKOUT only if a listing of the task's directory shows that there is none.
enter_checkout() {
    found=$(find . -maxdepth 1 -name checkout)
    [ -n "$found" ] || exit $NO_CHECKOUT
    cd "$checkout"
}

# Gives the owner these rights to every directory from here down. It follows no link.
open_directories() {
    find . -type d ! -perm "-u=$1" -exec chmod "u+$1" {} \; 2> /dev/null || true
}

# Fails unless BASE or COMMIT reaches every commit that the git directory $1 names. A warning of git's fails it too.
check_commits_in() {
    directory=$1 saved=
    shift
    for commit in "$base" "$known"; do
        if command git --git-dir="$directory" cat-file -e "$commit" 2> /dev/null; then
            saved="$saved ^$commit"
        fi
    done
    stray=$(command git --git-dir="$directory" rev-list --max-count=1 $saved "$@" 2> "$errors") && [ ! -s "$errors" ] ||
        refuse "git cannot list the commits in $directory: $(head -c 500 "$errors")"
    [ -z "$stray" ] || refuse "the commit $stray in $directory is not on the task's branch"
}

# The same for the whole checkout: its branches, tags, stash and worktrees, and each repository below it, ignored or not.
check_commits() {
    theirs rev-parse --verify HEAD > /dev/null || refuse "git cannot read the HEAD of the checkout"
    check_commits_in .git --exclude='refs/pinfold/*' --exclude='refs/remotes/*' --all
    find . -type d -name objects > "$TMPDIR/stores" || refuse "part of the checkout cannot be read"
    while IFS= read -r objects; do
        nested=${objects%/objects}
        [ -d "$objects" ] || refuse "a directory has a line break in its name"
        # A repository whose files are themselves committed, as a test's fixture is, has been saved with them.
        if [ "$nested" != ./.git ] && [ -d "$nested/refs" ] && [ -e "$nested/HEAD" -o -e "$nested/config" ] &&
            ! theirs cat-file -e "$known:${nested#./}/HEAD"; then
            # What it has from its own remotes is no work of the agent's.
            check_commits_in "$nested" --all --not --remotes
        fi
    done < "$TMPDIR/stores"
}

# Removes what a fetch that was killed has left in the repository. Only then is a lock on the branch known to be ours.
undo_fetch() {
    incoming=$(git rev-parse --path-format=absolute --git-path objects)/tmp_objdir-pinfold-${branch##*/}
    if [ -e "$incoming" ]; then
        rm -f "$(git rev-parse --path-format=absolute --git-common-dir)/$branch.lock"
        rm -rf "$incoming"
    fi
}

fetch() {
    git -c core.logAllRefUpdates=always -c core.fsync=all -c fetch.fsckObjects=true -c fetch.writeCommitGraph=false \
        -c protocol.file.allow=always fetch --no-tags --no-write-fetch-head --no-recurse-submodules "$@"
}

# A commit holds only a pointer to a file of git-lfs's. These two carry the files themselves, each named for its digest.
pack_large_files() {
    [ -d "$checkout/.git/lfs/objects" ] || return 0
    mkdir "$large"
    find "$checkout/.git/lfs/objects" -type f -exec sh -c \
        'for file; do ln "$file" "$0/" 2> /dev/null || cp "$file" "$0/" || exit; done' "$large" {} +
}

large_directory() {
    echo "$(echo "$1" | cut -c 1-2)/$(echo "$1" | cut -c 3-4)"
}

fetch_large_files() {
    store=$(git rev-parse --path-format=absolute --git-common-dir)/lfs/objects
    for file in "$large"/*; do
        place=$store/$(large_directory "${file##*/}")
        [ -f "$file" ] && [ ! -f "$place/${file##*/}" ] || continue
        digest=$({ sha256sum || shasum -a 256; } < "$file" 2> /dev/null | cut -c 1-64)
        [ -n "$digest" ] || refuse "cannot check the checkout's LFS files; install sha256sum"
        if [ "$digest" = "${file##*/}" ]; then
            mkdir -p "$place"
            cp "$file" "$incoming/large"
            mv -f "$incoming/large" "$place/$digest"
        fi
    done
}

# After a sync, the base may be ahead of where the work in $1 left it.
fork_point() {
    git merge-base "$base" "$1" 2> /dev/null || echo "$base"
}

nested_repositories() {
    find . -mindepth 2 -name .git > "$TMPDIR/found" || refuse "part of the checkout cannot be read"
    sed 's|/\.git$||' "$TMPDIR/found"
}

# Succeeds if the directory $1 is a submodule that has just the files of its own HEAD.
is_clean_submodule() (
    unset GIT_DIR GIT_WORK_TREE
    cd "$1" || exit
    own=$(command git rev-parse --absolute-git-dir) && head=$(command git rev-parse --verify HEAD) || exit
    case $own in "$checkout"/.git/modules/*) ;; *) exit 1 ;; esac
    [ ! -e "$own/worktrees" ] || exit
    export GIT_DIR="$(mktemp -d)" GIT_WORK_TREE="$PWD"
    git init --quiet --template= --object-format="$(command git --git-dir="$own" rev-parse --show-object-format)" &&
        echo "$own/objects" > "$GIT_DIR/objects/info/alternates" &&
        GIT_INDEX_FILE="$own/index" command git diff-index --cached --quiet "$head" &&
        git update-ref HEAD "$head" && git read-tree HEAD &&
        changed=$(git status --porcelain --ignore-submodules=dirty 2>&1) && [ -z "$changed" ]
)

met_the_unreadable() {
    grep -qs 'Permission denied' "$errors"
}

changes() {
    git diff --no-ext-diff --no-textconv --no-color --no-relative --ignore-submodules=dirty --find-renames \
        --src-prefix=a/ --dst-prefix=b/ "$@" --
}

# The size of the list of files and whether any were left out, the list, and the patch. diff.rs has the same two limits.
report() {
    if ! changes -z --raw --numstat "$@" > "$TMPDIR/list" 2>> "$errors"; then
        ! met_the_unreadable || find . -name .git -prune -o -type f ! -perm -400 \
            -exec git update-index --assume-unchanged -- {} \; 2> /dev/null || true
        changes -z --raw --numstat "$@" > "$TMPDIR/list"
    fi
    echo "$(wc -c < "$TMPDIR/list")" "$(! met_the_unreadable || echo partial)"
    head -c 16777216 "$TMPDIR/list"
    changes "$@" | head -c 4194305
}
