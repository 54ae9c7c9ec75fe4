"""The native backend. Python decides everything once, at load, and C then runs whole passes.

graph -> Schedule (steps and where their tensors lie; no weights are read)
      -> Plan     (a schedule's code with its packed constants; immutable)
      -> Context  (an arena, scratch and threads; several can share one plan)
"""
