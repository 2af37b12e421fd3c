"""Drives the Claude Agent SDK as `claude_sdk.mjs` does, and prints what it saw."""
import asyncio, json, sys

sdk_dir, shim, root, image = sys.argv[1:]
sys.path.insert(0, sdk_dir)
import claude_agent_sdk as sdk

seen = {"asked": [], "results": []}
common = {"cli_path": shim, "cwd": f"{root}/other", "model": "claude-sonnet-4-5"}


@sdk.tool("answer", "Answers", {})
async def answer(_):
    return {"content": [{"type": "text", "text": "from-the-program"}]}


@sdk.tool("wait", "Never answers", {})
async def wait(_):
    await client.interrupt()
    await asyncio.Event().wait()


async def can_use_tool(name, given, _):
    seen["asked"].append(name)
    return sdk.PermissionResultDeny(message="no") if given.get("command") == "touch refused" else sdk.PermissionResultAllow()


async def first_prompt():
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image}}
    yield {"type": "user", "message": {"role": "user", "content": [{"type": "text", "text": "first-turn"}, picture]}}


async def main():
    async with client:
        for prompt in [first_prompt(), "second-turn"]:
            await client.query(prompt)
            result = [message async for message in client.receive_response()][-1]
            seen["results"].append(result.subtype)
    seen["session"] = result.session_id
    schema = {"type": "json_schema", "schema": {"type": "object", "properties": {"answer": {"type": "number"}}}}
    options = sdk.ClaudeAgentOptions(**common, resume=result.session_id, output_format=schema)
    async for message in sdk.query(prompt="third-turn", options=options):
        if isinstance(message, sdk.ResultMessage):
            seen["output"] = message.structured_output
    print(json.dumps(seen))


client = sdk.ClaudeSDKClient(sdk.ClaudeAgentOptions(
    **common, permission_mode="default", add_dirs=[f"{root}/extra"], can_use_tool=can_use_tool,
    mcp_servers={"own": sdk.create_sdk_mcp_server("own", tools=[answer, wait])}))
asyncio.run(main())
