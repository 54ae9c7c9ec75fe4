/* After an instruction set's last function. */
#pragma once

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif

#define QUOTED(name) #name
#define NAMED_ISA(id) const struct isa isa_##id = {.name = QUOTED(id), .features = FEATURES, .lanes = LANES,
#define EXPANDED_ISA(id) NAMED_ISA(id)
#define BEGIN_ISA EXPANDED_ISA(ISA)
