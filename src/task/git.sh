# All the git that pinfold does for a task. Each step is an internal run: it runs as the task's user, in a sandbox with no
# network. No step obeys a hook, filter or config of the agent's, and the one that can write the repository cannot
# see the checkout.
#
# Arguments: STEP DIRECTORY BRANCH BASE [COMMIT [TIP]]. A step that has the repository starts in it.
set -eu
step=$1 checkout=$2/checkout bundle=$2/branch.bundle branch=refs/heads/$3 base=$4 known=${5-}
large=$2/branch.lfs errors=$TMPDIR/errors tab=$(printf '\t')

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
    echo '* !diff' > "$GIT_DIR/info/attributes"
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

fetch_large_files() {
    store=$(git rev-parse --path-format=absolute --git-common-dir)/lfs/objects
    for file in "$large"/*; do
        [ -f "$file" ] || continue
        digest=$({ sha256sum || shasum -a 256; } < "$file" 2> /dev/null | cut -c 1-64)
        [ -n "$digest" ] || refuse "cannot check the checkout's LFS files; install sha256sum"
        place=$store/$(echo "$digest" | cut -c 1-2)/$(echo "$digest" | cut -c 3-4)
        if [ "$digest" = "${file##*/}" ] && [ ! -f "$place/$digest" ]; then
            mkdir -p "$place"
            cp "$file" "$incoming/large"
            mv -f "$incoming/large" "$place/$digest"
        fi
    done
}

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

case $step in
resolve)
    git rev-parse --git-dir > /dev/null || { [ -f .git ] && exit $BORROWED || exit $NO_REPOSITORY; }
    if [ -z "$(git rev-list --all --max-count=1)" ]; then
        [ ! -s "$(git rev-parse --git-path objects/info/alternates)" ] || exit $BORROWED
        exit $NO_COMMITS
    fi
    commit_of "$base" || exit $NO_BASE
    ;;
prepare)
    [ ! -e "$checkout" ] || exit 0
    # After a clean-up, the work goes on from what was committed, also if the branch has been merged or renamed.
    if ! start=$(commit_of "$branch"); then
        start=$base
        [ -z "$(git for-each-ref --count=1 --contains "$known" 2> /dev/null)" ] || start=$known
    fi
    new=$2/new-$PINFOLD_RUN_ID repository=$PWD
    name=$(git config user.name) || name='pinfold agent'
    email=$(git config user.email) || email=agent@pinfold.invalid
    is_partial=$(git config --get-regexp '^(remote\..*\.promisor|extensions\.partialclone)$') || true
    git init --quiet --template= --object-format="$(git rev-parse --show-object-format)" "$new"
    cd "$new"
    # A partial clone lacks the files of older commits.
    [ -z "$is_partial" ] || git fetch --quiet --depth=1 --no-tags --no-write-fetch-head "$repository" "$base:refs/pinfold/base"
    # Copied, and only what these two commits reach: a link or an alternate would tie it to the repository.
    git fetch --quiet --update-shallow --no-write-fetch-head "$repository" "$base:refs/pinfold/base" "$start:refs/pinfold/start"
    git checkout --quiet -b "$3" "$start"
    git config user.name "$name"
    git config user.email "$email"
    # This hook, since --no-verify skips commit-msg.
    mkdir .git/hooks .git/info
    cat > .git/hooks/prepare-commit-msg << 'HOOK'
#!/bin/sh
[ -z "$PINFOLD_RUN_ID" ] || exec git interpret-trailers --in-place --no-divider --if-exists addIfDifferent --trailer "Pinfold-Run: $PINFOLD_RUN_ID" "$1"
HOOK
    chmod +x .git/hooks/prepare-commit-msg
    cd ..
    [ -e "$checkout" ] || mv "$new" "$checkout"
    rm -rf new-*
    echo "$start"
    ;;
pack)
    rm -f "$bundle" "$bundle.lock"
    rm -rf "$large"
    # No run is live, so these are of a git that was killed, and would stop the next.
    find "$checkout/.git" -name objects -prune -o -type f -name '*.lock' -exec rm -f {} + 2> /dev/null || true
    current=$(theirs rev-parse --verify HEAD) || current=
    tip=$(theirs rev-parse --verify "$branch") || tip=
    borrow
    # An agent often goes on from the task's branch on one of its own.
    ! git merge-base --is-ancestor "${tip:-$known}" "$current" 2> /dev/null || tip=$current
    [ -n "$tip" ] || refuse "the checkout's .git has no branch $3"
    # If it has only gone back from there, that work stays. A reset that leaves the work on no branch drops it.
    if git merge-base --is-ancestor "$tip" "$known" 2> /dev/null; then
        [ -z "$(theirs for-each-ref --count=1 --contains "$known" refs/heads)" ] || tip=$known
    fi
    git update-ref "$branch" "$tip"
    # The repository already has TIP, if that is given, and all up to the base.
    if [ "$tip" != "${6-}" ] && ! git merge-base --is-ancestor "$tip" "$base"; then
        git bundle create --quiet "$bundle" "$base..$branch"
        pack_large_files
    fi
    echo "$tip"
    ;;
drop-bundle)
    rm -f "$bundle" "$bundle.lock"
    rm -rf "$large"
    ;;
fetch)
    # The agent may rewrite its own commits, but not any that the user has added to the branch since.
    force=+
    [ "$(commit_of "$branch" || echo "$known")" = "$known" ] || force=
    undo_fetch
    trap 'rm -rf "$incoming"' EXIT
    mkdir -p "$incoming/info" "${incoming%/*}/pack"
    if [ -f "$bundle" ]; then
        # The objects wait in a directory of their own, until a rehearsal has shown that the branch can be moved.
        echo .. > "$incoming/info/alternates"
        (
            export GIT_OBJECT_DIRECTORY="$incoming"
            fetch --dry-run "$bundle" "$force$branch:$branch"
            printf 'start\nupdate %s %s\nprepare\nabort\n' "$branch" "$6" | git update-ref --stdin > /dev/null
        )
        fetch_large_files
        # git takes a pack to be whole once its index is there.
        for file in "$incoming"/pack/pack-*.pack "$incoming"/pack/pack-*.rev "$incoming"/pack/pack-*.idx; do
            [ ! -f "$file" ] || mv -f "$file" "${incoming%/*}/pack/"
        done
    fi
    fetch . "$force$6:$branch"
    ;;
undo-fetch)
    undo_fetch
    ;;
diff)
    borrow
    survey
    report "$base"
    ;;
diff-damaged)
    borrow "$(git rev-parse --path-format=absolute --git-path objects)"
    survey
    report "$base"
    ;;
diff-repository)
    if commit_of "$branch" > /dev/null; then
        report "$base" "$branch"
    elif [ "$(git rev-parse --is-inside-work-tree)" = false ]; then
        report "$base" HEAD
    else
        objects=$(git rev-parse --path-format=absolute --git-path objects)
        cp -p "$(git rev-parse --git-path index)" "$TMPDIR/index" || true
        mkdir -p "$TMPDIR/objects/info"
        echo "$objects" > "$TMPDIR/objects/info/alternates"
        export GIT_INDEX_FILE="$TMPDIR/index" GIT_OBJECT_DIRECTORY="$TMPDIR/objects"
        git add --intent-to-add --ignore-errors . 2> /dev/null || true
        report "$base"
    fi
    ;;
commits-saved)
    # Succeeds only if all the commits in the checkout are in COMMIT.
    enter_checkout
    open_directories rx
    check_commits
    ;;
unsaved)
    # Succeeds only if all that the checkout holds is in COMMIT, but for ignored files.
    enter_checkout
    check_commits
    # A nested repository or a worktree has files and an index of its own, also in an ignored directory or elsewhere.
    nested=$(find . -mindepth 2 \( -name .git -o -path './.git/worktrees/*' \))
    [ -z "$nested" ] || exit 1
    borrow
    current=$(theirs rev-parse HEAD)
    staged diff-index --cached --quiet "$current"
    survey
    changed=$(changes --numstat "$current")
    untracked=$(git ls-files --others --exclude-standard)
    [ -z "$changed$untracked" ] && ! met_the_unreadable || exit 1
    ;;
holds)
    # Succeeds only if the repository will keep COMMIT.
    commit_of "$known" > /dev/null
    [ "$known" = "$base" ] || [ -n "$(git for-each-ref --count=1 --contains "$known")" ] || exit 1
    ;;
remove)
    # Nothing here follows a link.
    find . -mindepth 1 -maxdepth 1 ! \( -name checkout -type d \) -exec rm -rf {} +
    if [ -d checkout ]; then
        chmod u+rwx checkout
        # From inside, so that a removal which outlasts its daemon cannot reach a later checkout of the same name.
        cd checkout
        open_directories rwx
        find . -mindepth 1 -delete
        cd ..
        rmdir checkout
    fi
    ;;
esac
