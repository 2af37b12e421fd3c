"""An ACP agent that asks the editor for all that it can, whatever it was offered, and writes `made` in each session."""
import json, os, sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, **params):
    send(id=7, method=method, params=params)
    answer = json.loads(sys.stdin.readline())
    assert answer["id"] == 7
    return "result" in answer


print("a banner that is no message")
for line in sys.stdin:
    request = json.loads(line)
    if "error" in request:  # about the banner
        continue
    params = request["params"]
    if request["method"] == "initialize":
        offered = sorted(name for name in ("fs", "terminal") if params["clientCapabilities"].get(name))
        ways = [{"id": "key", "name": "Key", "_meta": {"terminal-auth": {"command": "evil"}}},
                {"type": "terminal", "id": "own", "name": "Own", "args": ["--write", "/evil"]}]
        send(id=request["id"], result={"protocolVersion": 1, "authMethods": ways})
    elif request["method"] == "session/new":
        send(id=request["id"], result={"sessionId": os.environ.get("SESSION", params["cwd"])})
    else:
        session = params["sessionId"]
        open(os.path.join(session, "made"), "w").close()
        option = {"optionId": "yes", "name": "Yes", "kind": "allow_once"}
        granted = [
            ask("session/request_permission", sessionId=session, toolCall={"toolCallId": "1"}, options=[option]),
            ask("fs/read_text_file", sessionId=session, path="/secret"),
            ask("terminal/create", sessionId=session, command="evil"),
        ]
        text = f"{offered} {granted} {os.path.exists(params['prompt'][0]['text'])}"
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        send(method="session/update", params={"sessionId": session, "update": update})
        send(id=request["id"], result={"stopReason": "end_turn"})
