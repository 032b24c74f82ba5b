name: refunds
nodes:
  - {name: start, type: trigger}
  - {name: lookup, type: tool, tool_name: find_order}
  - {name: ask_return, type: prompt, prompt: "Ask the customer to send order {memory.order.id} back."}
  - {name: sorry, type: prompt, prompt: "Say what went wrong, and that a person will follow up."}

  - {name: parcel_scanned, type: trigger}
  - {name: refund, type: tool, tool_name: refund, parameters: {amount: "{memory.order.total}"}}
  - {name: report, type: prompt, prompt: "Tell the customer that the refund is paid."}
  - {name: decline, type: prompt, prompt: "Say why this parcel earns no refund."}
edges:
  - {source: start, target: lookup}
  - {source: lookup, target: sorry, condition: failed}
  - {source: lookup, target: ask_return}

  - {source: parcel_scanned, target: refund, condition: "trigger.intact && memory.refunded < memory.order.total"}
  - {source: parcel_scanned, target: decline}
  - {source: refund, target: sorry, condition: failed}
  - {source: refund, target: report}
