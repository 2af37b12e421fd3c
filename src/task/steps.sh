# The steps.
case $step in
resolve)
    git rev-parse --git-dir > /dev/null || { [ -f .git ] && exit $BORROWED || exit $NO_REPOSITORY; }
    if [ -z "$(git rev-list --all --max-count=1)" ]; then
        [ ! -s "$(git rev-parse --git-path objects/info/alternates)" ] || exit $BORROWED
        exit $NO_COMMITS
    fi
    commit_of "$base" || exit $NO_BASE
    git rev-parse --symbolic-full-name --verify --quiet --end-of-options "$base" 2> /dev/null || true
    ;;
prepare)
    [ ! -e "$checkout" ] || exit 0
    # After a clean-up, the work goes on from what was committed, also if the branch has been merged or renamed.
    if ! start=$(commit_of "$branch"); then
        start=$base
        [ -z "$(git for-each-ref --count=1 --contains "$known" 2> /dev/null)" ] || start=$known
    fi
    new=$2/new-$PINFOLD_RUN_ID repository=$PWD remarks=$TMPDIR/remarks
    common=$(git rev-parse --path-format=absolute --git-common-dir)
    : > "$remarks"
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
    add_submodules "$repository"
    rm -rf "$trusted"
    add_settings
    shift 5
    add_copies "$@"
    cp -R "$trusted/git/." .git/
    kind=plain
    if [ -n "$(filtered_files | head -n 1)" ]; then
        kind=filtered
        # git-lfs would add its hooks in the first run, where they would be held as the agent's.
        [ ! -d "$common/lfs" ] || { git config lfs.repositoryformatversion 0 && command git lfs update; } > /dev/null 2>&1 || true
        (cd "$repository" && copy_large_files "$start" "$new/.git/lfs/objects")
    fi
    cd ..
    [ -e "$checkout" ] || mv "$new" "$checkout"
    rm -rf new-*
    printf '%s\n' "$start" "$kind"
    sort -u "$remarks"
    ;;
filter)
    # The files are as git stores them. This step has the user's filters and the repository's, and checks them out again.
    filtered_files -z > "$TMPDIR/files"
    filtered_files -z --stage > "$TMPDIR/entries"
    # With these entries fresh, git takes the files for changed.
    git update-index -z --force-remove --stdin < "$TMPDIR/files"
    git update-index -z --index-info < "$TMPDIR/entries"
    GIT_LFS_SKIP_DOWNLOAD_ERRORS=1 git checkout-index -z --force --index --stdin < "$TMPDIR/files"
    ;;
pack-base)
    # COMMIT is the new base.
    common=$(git rev-parse --path-format=absolute --git-common-dir) remarks=/dev/null
    rm -rf "$incoming_base"
    mkdir "$incoming_base"
    { echo "$known"; ! commit_of "$base" > /dev/null || echo "^$base"; } | git pack-objects --quiet --revs --stdout > "$incoming_base/pack"
    copy_large_files "$known" "$incoming_base/lfs/objects"
    ;;
take-base)
    # TIP is the full name of the base's branch, if it has one.
    trap 'rm -rf "$incoming_base"' EXIT
    borrow
    GIT_OBJECT_DIRECTORY="$checkout/.git/objects" command git index-pack --stdin < "$incoming_base/pack" > /dev/null
    [ ! -d "$incoming_base/lfs" ] || cp -R "$incoming_base/lfs" "$checkout/.git/"
    unset GIT_DIR GIT_WORK_TREE
    git update-ref refs/pinfold/base "$known"
    case $6 in
    refs/remotes/*) git update-ref "$6" "$known" ;;
    refs/heads/*)
        git update-ref "refs/remotes/origin/${6#refs/heads/}" "$known"
        # A branch of that name on which the agent has worked stays as it is.
        if [ "$(theirs symbolic-ref HEAD)" != "$6" ] && [ "$6" != "$branch" ] && [ "$(commit_of "$6" || echo "$base")" = "$base" ]; then
            git update-ref "$6" "$known"
        fi
        ;;
    esac
    ;;
left)
    # The number of uncommitted files, and of submodules that have some. Then `rebase` if one is under way, or `stray` if some
    # commits are not in COMMIT.
    enter_checkout
    stray=$( (check_commits) 2>&1) || stray="stray $stray"
    borrow
    git update-ref HEAD "$(theirs rev-parse --verify HEAD)"
    cp -p .git/index .git/sharedindex.* "$GIT_DIR/" 2> /dev/null || true
    git status --porcelain --untracked-files=all --no-renames --ignore-submodules=dirty > "$TMPDIR/status"
    wc -l < "$TMPDIR/status"
    nested_repositories | while IFS= read -r path; do
        is_clean_submodule "$path" || ! git --literal-pathspecs ls-files --error-unmatch -- "$path" > /dev/null 2>&1 || echo "$path"
    done | wc -l
    if [ -e .git/rebase-merge ] || [ -e .git/rebase-apply ]; then
        echo rebase
    elif [ -n "$stray" ]; then
        echo stray
    fi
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
    report "$(fork_point "$(theirs rev-parse --verify HEAD || echo "$base")")"
    ;;
diff-damaged)
    borrow "$(git rev-parse --path-format=absolute --git-path objects)"
    survey
    report "$(fork_point "$(theirs rev-parse --verify HEAD || echo "$base")")"
    ;;
diff-repository)
    # After a merge, the branch may be gone and its commit still there.
    tip=$(commit_of "$branch" || commit_of "$known") || refuse "the repository no longer has the task's branch or its commit $known"
    report "$(fork_point "$tip")" "$tip"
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
    nested=$(find . -path './.git/worktrees/*')
    [ -z "$nested" ] || exit 1
    nested_repositories > "$TMPDIR/repositories"
    while IFS= read -r path; do
        is_clean_submodule "$path" || exit 1
    done < "$TMPDIR/repositories"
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
