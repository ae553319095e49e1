from fastapi import FastAPI
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter

app = FastAPI()


class Invoice(BaseModel):
    id: int
    customer: str
    paid: bool = False


INVOICES = [Invoice(id=number, customer=f"Customer {number}") for number in range(5000)]


@app.get("/invoices", tags=["billing"])
def list_invoices(offset: int = 0, limit: int = 5000) -> list[Invoice]:
    """List invoices, oldest first."""
    return INVOICES[offset : offset + limit]


@app.post("/invoices/{invoice_id}/payment", tags=["billing"])
def pay_invoice(invoice_id: int) -> Invoice:
    """Record that an invoice has been paid."""
    INVOICES[invoice_id].paid = True
    return INVOICES[invoice_id]


mcp = McpRouter(instructions="Invoices and payments. Find tools with search_tools.", tool_search=True, scripts=True)
mcp.expose_routes(tags=["billing"])


@mcp.tool(pinned=True, read_only=True)
def count_unpaid() -> int:
    """How many invoices are unpaid."""
    return sum(not invoice.paid for invoice in INVOICES)


app.include_router(mcp)
