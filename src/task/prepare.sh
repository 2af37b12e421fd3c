
# What a checkout gets beside its commits. These start in the new checkout. $repository is the user's, $common its git
# directory, and each line of $remarks says what the checkout lacks.

# Copies the LFS files of the commit $1 to the store $2. This starts in the repository.
copy_large_files() {
    [ -d "$common/lfs" ] || return 0
    git grep -h --all-match -e '^version https://git-lfs' -e '^oid sha256:' "$1" 2> /dev/null |
        sed -n 's/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p' | sort -u | while read -r digest; do
        place=$(large_directory "$digest")
        if [ ! -f "$common/lfs/objects/$place/$digest" ]; then
            echo "some LFS files are only pointers, since the repository lacks them; run \`git lfs fetch\` there" >> "$remarks"
        elif [ ! -f "$2/$place/$digest" ]; then
            mkdir -p "$2/$place"
            cp "$common/lfs/objects/$place/$digest" "$2/$place/"
        fi
    done
}

# Clones each submodule from the user's own checkout of it, which is below $1.
add_submodules() (
    [ -f .gitmodules ] || exit 0
    git config -z --file .gitmodules --get-regexp '^submodule\..*\.path$' | tr '\0' '\n' | while IFS= read -r key && IFS= read -r path; do
        if [ ! -e "$1/$path/.git" ]; then
            echo "the submodule $path is empty, since the repository has not checked it out" >> "$remarks"
            continue
        fi
        git --literal-pathspecs ls-files --error-unmatch -- "$path" > /dev/null 2>&1 || continue
        # From a URL, git copies. From a path it would link to the user's objects.
        git config "${key%.path}.url" "file://$1/$path"
        if ! git -c protocol.file.allow=always --literal-pathspecs submodule --quiet update --init --checkout -- "$path" 2> "$errors"; then
            refuse "cannot check out the submodule $path; run \`git submodule update\` in the repository: $(head -c 500 "$errors")"
        fi
        url=$(git -C "$1/$path" config remote.origin.url | sed 's|://[^/]*@|://|')
        git config "${key%.path}.url" "${url:-$1/$path}"
        (
            cd "./$path"
            git config remote.origin.url "${url:-$1/$path}"
            git config user.name "$name"
            git config user.email "$email"
            # This commit is no work of the agent's, even if no branch has it.
            git update-ref refs/remotes/origin/pinfold HEAD
            add_submodules "$1/$path"
        )
    done
)

# The repository's filters with their keys, and its own attributes and ignore patterns.
add_settings() {
    mkdir -p "$trusted/git/info"
    for part in info/attributes info/exclude git-crypt crypt; do
        [ ! -e "$common/$part" ] || cp -RL "$common/$part" "$trusted/git/$part"
    done
    git -C "$repository" config -z --local --includes --get-regexp '^(filter|transcrypt)\.' > "$TMPDIR/settings" || true
    : > "$trusted/filters"
    # A key and its value have a line break between them, or a key that is true stands alone.
    [ ! -s "$TMPDIR/settings" ] || xargs -0 -n 1 sh -c '
        key=$(printf "%s\n" "$1" | head -n 1) value=$(printf "%s\n" "$1" | tail -n +2)
        [ "$1" != "$key" ] || value=true
        git config "$key" "$value" || exit 255
        case $key in *.required | filter.lfs.*) ;; *) git config --file "$0" "$key" "$value" || exit 255 ;; esac
    ' "$trusted/filters" < "$TMPDIR/settings"
    # To compare files, this stores none of them.
    git config --file "$trusted/filters" filter.lfs.clean 'if git lfs pointer --check --file=%f; then cat; else git lfs pointer --file=%f; fi 2> /dev/null'
}

# Copies what the patterns in the arguments match, and has git ignore the copies.
add_copies() (
    into=$PWD IFS=
    cd "$repository"
    for pattern; do
        for path in $pattern; do
            [ -e "$path" ] || refuse "the set-up is to copy $pattern, and the repository has no such file that a run may read"
            path=$(echo "/$path" | sed 's|/\./|/|g; s|/*$||')
            mkdir -p "$into${path%/*}"
            cp -RLp ".$path" "$into${path%/*}/"
            printf '\n%s\n' "$path" | sed 's/[][*?\\ ]/\\&/g' >> "$trusted/git/info/exclude"
        done
    done
)

filtered_files() {
    git ls-files "$@" -- . ':(exclude,attr:!filter)'
}

