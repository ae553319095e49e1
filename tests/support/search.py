def found(client, query, headers=None, **arguments):
    reply = client.call_tool("search_tools", {"query": query, **arguments}, headers=headers)
    return [tool["name"] for tool in reply.structured["tools"]]
