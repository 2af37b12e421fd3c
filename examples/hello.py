import os

from pinfold import Pinfold

with Pinfold().sandbox(cwd=os.getcwd()) as box:
    box.write("hello.sh", "echo hello")
    print(box.exec(["sh", "hello.sh"]).stdout)
