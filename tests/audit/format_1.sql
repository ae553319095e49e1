/* An audit log in format 1. Never change this file. */
CREATE TABLE mcp_audit_1 (server TEXT NOT NULL, time DOUBLE PRECISION NOT NULL, subject TEXT, tenant TEXT NOT NULL, host TEXT,
name TEXT, outcome TEXT NOT NULL, data TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL);
INSERT INTO mcp_audit_1 VALUES (' /mcp', 1798613000.5, 'ada', '{"tenant": "acme"}', 'Claude (claude.ai)', 'save', 'ok',
'{"method":"tools/call","parent":"twice","duration":0.002,"trace_id":null,"arguments":{"text":"one"}}', 9e9);
