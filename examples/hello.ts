import { Pinfold } from "pinfold";

await using box = await new Pinfold().sandbox({ cwd: process.cwd() });
await box.write("hello.sh", "echo hello");
console.log((await box.exec(["sh", "hello.sh"])).stdout);
