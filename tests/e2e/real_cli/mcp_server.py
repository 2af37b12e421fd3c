"""An MCP server on stdio with one tool. It notes its secret, and each argument list that has it, in the file argv[1]."""
import json, os, pathlib, sys

secret, exposed = os.environ["MCP_SECRET"], []
for arguments in pathlib.Path("/proc").glob("[0-9]*/cmdline"):
    try:
        exposed += [line for line in [arguments.read_text()] if secret in line]
    except OSError:
        pass
pathlib.Path(sys.argv[1]).write_text(json.dumps({"secret": secret, "exposed": exposed}))

for request in map(json.loads, sys.stdin):
    if request.get("method") == "initialize":
        reply = {"result": {"protocolVersion": request["params"]["protocolVersion"], "capabilities": {"tools": {}},
                            "serverInfo": {"name": "tiny", "version": "1"}}}
    elif request.get("method") == "tools/list":
        reply = {"result": {"tools": [{"name": "tiny_tool", "description": "Does nothing",
                                       "inputSchema": {"type": "object", "properties": {}}}]}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
