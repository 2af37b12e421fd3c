# The state from which every git job starts: a lived-in home, two remotes, and a project on `main`.

mkdir -p ~/.config/git
cat >~/.gitconfig <<'END'
[user]
	name = Alice Example
	email = alice@home.test
[include]
	path = ~/.config/git/aliases
[includeIf "gitdir:work/ws/"]
	path = .config/git/work
[init]
	defaultBranch = trunk
[pull]
	rebase = true
[merge]
	conflictStyle = diff3
[diff]
	algorithm = histogram
[tag]
	sort = -version:refname
[advice]
	detachedHead = false
END
cat >~/.config/git/aliases <<'END'
[alias]
	st = status --short --branch
	lg = log --graph --format=\"%h %s (%an)\"
	unstage = restore --staged
	top = !git rev-parse --show-toplevel
END
printf '[user]\n\temail = alice@work.test\n' >~/.config/git/work
printf '.env\n*.swp\n.DS_Store\n' >~/.config/git/ignore

put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }
commit() { git add -A; git commit -qm "$1"; }
branch() { git switch -qc "$1" "${2:-main}"; }

git init -q --bare --template= -b main "$REMOTES/origin.git"
git init -q --bare --template= -b main "$REMOTES/lib.git"
git init -q -b main ../lib
(
    cd ../lib
    put lib.c 'int lib;'; commit 'Start the library'
    put lib.c 'int lib = 2;'; commit 'Set the value'
    git push -q "$REMOTES/lib.git" main
)
rm -rf ../lib

git init -q -b main
git remote add origin "$REMOTES/origin.git"
put README.md 'hello world'
put AGENTS.md 'Run make before you commit.'
put Makefile 'all:\n\tcc src/main.c'
put .gitignore 'build/\nnode_modules/'
put src/main.c 'int main(void)\n{\n\treturn 0;\n}'
put apps/web/index.js 'import "../../packages/ui/button.js"'
put packages/ui/button.js 'export const button = 1'
put run.sh '#!/bin/sh\necho running'; chmod +x run.sh
ln -s AGENTS.md CLAUDE.md
commit 'Start the project'
git tag v1.0
put src/util.c 'int util;'; commit 'Add util'

# `plain` has no protected file. `main` has two protected directories and two protected single files.
git branch plain
put .vscode/settings.json '{ "tabs": 4 }'
put .claude/settings.json '{ "model": "small" }'
put .claude/commands/review.md 'Review the change.'
put .envrc 'export STAGE=dev'
put .mcp.json '{ "servers": 1 }'
commit 'Add the settings of our tools'
git tag -am 'Version 1.1' v1.1

branch feature
put src/feature.c 'int feature;'; commit 'Add the feature'
put src/feature.c 'int feature = 1;'; commit 'Turn the feature on'
branch conflict
put README.md 'hello moon'; commit 'Greet the moon'
branch dirs-changed
put .vscode/settings.json '{ "tabs": 2 }'; put .claude/settings.json '{ "model": "large" }'
put src/util.c 'int util = 2;'; commit 'Change the editor and agent settings'
branch dirs-added
put .vscode/launch.json '{ "run": "make" }'; put .claude/agents/tester.md 'Test it.'; commit 'Add more settings'
branch dirs-deleted
git rm -rq .vscode .claude; commit 'Delete the editor and agent settings'
branch files-changed
put .envrc 'export STAGE=test'; put .mcp.json '{ "servers": 2 }'
put src/util.c 'int util = 3;'; commit 'Change the environment and the servers'
branch files-deleted
git rm -q .envrc .mcp.json; commit 'Delete the environment and the servers'

git switch -q main
put README.md 'hello world!'; commit 'Add emphasis'
git push -qu origin main v1.0 v1.1

# A teammate has pushed `review`, which is fetched, and a commit to `main`, which is not.
branch review
put docs/review.md 'Looks good.'; commit 'Write the review'
git push -q origin review
git switch -q --detach main
put docs/news.md 'News.'; commit 'Write the news'
git push -q "$REMOTES/origin.git" HEAD:main
git switch -q main
git branch -qD review

# Few files are quick to copy.
git reflog expire --expire=all --all
for repository in . "$REMOTES/origin.git" "$REMOTES/lib.git"; do
    git -C "$repository" -c repack.writeBitmaps=false gc -q --prune=now
done
