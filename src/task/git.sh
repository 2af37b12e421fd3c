# All the git that pinfold does for a task. Each step is an errand: it runs as the task's user, in a sandbox with no
# network. No step obeys a hook, filter or config of the agent's, and the one that can write the repository cannot
# see the checkout.
#
# Arguments: STEP DIRECTORY BRANCH BASE [COMMIT [TIP]]. A step that has the repository starts in it.
set -eu
step=$1 checkout=$2/checkout bundle=$2/branch.bundle branch=refs/heads/$3 base=$4 known=${5-}
errors=$TMPDIR/errors tab=$(printf '\t')

# Exit codes that git.rs tells apart.
NO_REPOSITORY=10 NO_COMMITS=11 NO_BASE=12 BORROWED=13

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
    # git looks into a nested repository only once the index has an entry below it. `add` drops those again.
    for _ in 1 2 3; do
        git ls-files --others --exclude-standard 2> /dev/null |
            sed -n "s|^\(.*/\)\(\"*\)\$|100644 $base$tab\1.pinfold-none\2|p" > "$TMPDIR/nested"
        [ -s "$TMPDIR/nested" ] || break
        git update-index --index-info < "$TMPDIR/nested"
    done
    git add --intent-to-add --ignore-errors . 2> "$errors" || true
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
    # After a clean-up, the work goes on from what was committed.
    start=$(commit_of "$branch") || start=$base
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
    mkdir .git/hooks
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
    # No run is live, so these are of a git that was killed, and would stop the next.
    find "$checkout/.git" -name objects -prune -o -type f -name '*.lock' -exec rm -f {} + 2> /dev/null || true
    current=$(theirs rev-parse --verify HEAD) || current=
    tip=$(theirs rev-parse --verify "$branch") || tip=
    borrow
    # An agent often goes on from the task's branch on one of its own.
    ! git merge-base --is-ancestor "${tip:-$known}" "$current" 2> /dev/null || tip=$current
    [ -n "$tip" ] || { echo "the checkout's .git has no branch $3" >&2 && exit 1; }
    # If it has only gone back from there, that work stays. A reset that leaves the work on no branch drops it.
    if git merge-base --is-ancestor "$tip" "$known" 2> /dev/null; then
        [ -z "$(theirs for-each-ref --count=1 --contains "$known" refs/heads)" ] || tip=$known
    fi
    git update-ref "$branch" "$tip"
    # With nothing new since the base, the repository already has the commit.
    git merge-base --is-ancestor "$tip" "$base" || git bundle create --quiet "$bundle" "$base..$branch"
    echo "$tip"
    ;;
fetch)
    # The agent may rewrite its own commits, but not any that the user has added to the branch since.
    force=+
    [ "$(commit_of "$branch" || echo "$known")" = "$known" ] || force=
    if [ -f "$bundle" ]; then set -- "$bundle" "$force$branch:$branch"; else set -- . "$force$6:$branch"; fi
    git -c core.logAllRefUpdates=always -c fetch.fsckObjects=true -c fetch.writeCommitGraph=false -c protocol.file.allow=always \
        fetch --no-tags --no-write-fetch-head --no-recurse-submodules "$@"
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
unsaved)
    # Succeeds only if all that the checkout holds is in COMMIT.
    [ -e "$checkout" ] || exit 0
    tips=$(theirs for-each-ref --format='%(objectname)' refs/heads refs/tags refs/stash && theirs rev-parse --verify HEAD) || exit 1
    borrow
    for tip in $tips; do
        git merge-base --is-ancestor "$tip" "$known" || exit 1
    done
    current=$(theirs rev-parse HEAD)
    staged diff-index --cached --quiet "$current"
    survey
    # Of a nested repository that was committed, the branch has only the name of a commit.
    git ls-files --stage | sed -n "s/^160000 [^$tab]*$tab//p" | while read -r path; do
        [ ! -e "$path/.git" ] || exit 1
    done
    changed=$(changes --numstat "$current")
    [ -z "$changed$(git ls-files --others --exclude-standard)" ] && ! met_the_unreadable || exit 1
    ;;
holds)
    # Succeeds only if the repository will keep COMMIT.
    commit_of "$known" > /dev/null
    [ "$known" = "$base" ] || [ -n "$(git for-each-ref --count=1 --contains "$known")" ] || exit 1
    ;;
remove)
    # Neither follows a link.
    find . -type d ! -perm -700 -exec chmod u+rwx {} \; 2> /dev/null || true
    rm -rf ./*
    ;;
esac
