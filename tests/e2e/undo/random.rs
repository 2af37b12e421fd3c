//! Whatever a run does to a tree, an undo gives the tree back, and a redo gives back what the run left.

use crate::support::*;

/// `change SEED COUNT` makes random changes. `list` prints the whole tree, and leaves every mode as it was.
const TREE: &str = r#"
import hashlib, os, random, shutil, stat, sys
NAMES = [b'a', b'b', b'c', b'A', b'with space', b'new\nline', b'\xff\xfe', b'-rf', b'*', b'"q"', 'é'.encode(), b'x' * 255, b'.hidden']
def walk(path, visit):
    found = os.lstat(path)
    is_link = stat.S_ISLNK(found.st_mode)
    if not is_link: os.chmod(path, found.st_mode | 0o500)
    visit(path, found)
    for name in sorted(os.listdir(path)) if stat.S_ISDIR(found.st_mode) else []: walk(path + b'/' + name, visit)
    if not is_link: os.chmod(path, found.st_mode)
def show(path, found):
    kind = stat.S_IFMT(found.st_mode)
    read = {stat.S_IFREG: lambda: hashlib.sha256(open(path, 'rb').read()).hexdigest(), stat.S_IFLNK: lambda: os.readlink(path)}
    print(path, oct(found.st_mode), read.get(kind, str)())
def remove(path):
    if os.path.isdir(path) and not os.path.islink(path): shutil.rmtree(path)
    elif os.path.lexists(path): os.remove(path)
def change(dice):
    paths = []
    walk(b'.', lambda path, found: paths.append((path, found.st_mode)))
    old, mode = dice.choice(paths[1:] or [(b'./a', 0)])
    new = dice.choice([path for path, mode in paths if stat.S_ISDIR(mode)]) + b'/' + dice.choice(NAMES)
    path, act = dice.choice([old, new, new]), dice.randrange(12)
    if act < 7: remove(path)
    if act < 3: open(path, 'xb').write(dice.randbytes(dice.choice([0, 10, 300000])))
    elif act < 5: os.mkdir(path)
    elif act == 5: os.symlink(dice.choice([b'..', b'/etc', b'gone', old]), path)
    elif act == 7: os.rename(old, new)
    elif act == 8 and stat.S_ISREG(mode): os.link(old, new)
    elif act == 9 and stat.S_ISREG(mode): open(old, 'ab').write(b'more')
    elif act > 9 and not stat.S_ISLNK(mode): os.chmod(old, dice.choice([0, 0o300, 0o500, 0o444, 0o755, 0o1777]))
if sys.argv[1] == 'list': walk(b'.', show)
else:
    dice = random.Random(sys.argv[2])
    for _ in range(int(sys.argv[3])):
        try: change(dice)
        except OSError: pass
"#;

#[test]
fn random_changes_are_undone_and_redone_byte_for_byte() {
    let first: u32 = std::env::var("PINFOLD_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let site = Site::new();
    let outside = |words: &[&str]| site.command(PYTHON).args(["-c", TREE]).args(words).done().ok();
    outside(&["change", "start", "150"]);
    for seed in first..first + 8 {
        let before = outside(&["list"]);
        site.cli(&["run", "--checkpoint", "--", PYTHON, "-c", TREE, "change", &seed.to_string(), "40"]).ok();
        let after = outside(&["list"]);
        assert_ne!(before, after, "seed {seed}");
        site.cli(&["diff", "last"]).ok();
        site.cli(&["undo", "last"]).ok();
        assert_eq!(outside(&["list"]), before, "seed {seed}");
        site.cli(&["undo", "last", "--redo"]).ok();
        assert_eq!(outside(&["list"]), after, "seed {seed}");
    }
    site.command("chmod").args(["-R", "u+rwX", "."]).done().ok();
}
