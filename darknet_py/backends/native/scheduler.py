"""From a graph to a schedule, for any target."""

from collections.abc import Sequence
from types import MappingProxyType

from ...graph import Graph, Node
from ...graph.nodes import topological_order
from ...graph.passes import fuse
from ...kernels import Target
from ...kernels.program import Layout, Location
from ...kernels.steps import KERNEL_ACTIVATIONS, Step
from ...kernels.views import Storage, View
from .builder import ScheduleBuilder
from .choice import Choice
from .depth_first import fuse_depthwise_blocks
from .lowering import lower
from .memory import lay_out
from .schedule import INPUT_NAME, Action, Schedule, next_state_name, state_name


def schedule_graph(
    graph: Graph,
    cpu: Target,
    output_names: Sequence[str],
    head_input_names: Sequence[str],
    choose: Choice,
) -> Schedule:
    """Schedule a graph whose batch norm is folded. The two lists, end to end, name the graph's outputs.

    The heads' inputs are computed first, and stay in whichever layout they were computed in.
    """
    graph = fuse(graph, KERNEL_ACTIVATIONS)
    outputs = dict(zip(output_names, graph.outputs[: len(output_names)], strict=True))
    head_inputs = dict(zip(head_input_names, graph.outputs[len(output_names) :], strict=True))
    states = {state_name(number): state.before for number, state in enumerate(graph.states)}
    next_states = {next_state_name(number): state.after for number, state in enumerate(graph.states)}

    body_results = [*head_inputs.values(), *next_states.values()]
    graph = graph.giving(graph.outputs, first=body_results)
    body_nodes = len([node for node in topological_order(body_results) if node.inputs])
    builder = ScheduleBuilder(graph, cpu, choose)

    for node in graph.nodes[:body_nodes]:
        lower(builder, node)
    nhwc_heads = {name: builder.as_nhwc[x] for name, x in head_inputs.items() if x in builder.as_nhwc}
    nchw_heads = {name: builder.as_nchw[x] for name, x in head_inputs.items() if x not in builder.as_nhwc}
    _convert_to_nchw(builder, next_states, Storage.ARENA)
    body_actions = len(builder.actions)

    for node in graph.nodes[body_nodes:]:
        lower(builder, node)
    _convert_to_nchw(builder, outputs, Storage.CALLER)

    # Python reads or writes these, so they live for the whole pass.
    kept = [builder.as_nchw[node] for node in (*graph.inputs, *outputs.values())]
    kept += [nhwc_heads.get(name) or nchw_heads[name] for name in head_inputs]
    kept += [builder.as_nchw[node] for node in next_states.values()]
    fuse_depthwise_blocks(builder, kept)
    layout = _lay_out(builder.actions, kept)

    def locate(nodes: dict[str, Node]) -> dict[str, Location]:
        return {name: layout.locate_dense(builder.as_nchw[node], node.shape) for name, node in nodes.items()}

    body_outputs = locate(next_states)
    body_outputs |= {name: layout.locate_nhwc(view) for name, view in nhwc_heads.items()}
    body_outputs |= {name: layout.locate_dense(view, view.shape) for name, view in nchw_heads.items()}
    return Schedule(
        target=cpu,
        body=tuple(builder.actions[:body_actions]),
        tail=tuple(builder.actions[body_actions:]),
        layout=layout,
        packings=tuple(builder.packings),
        inputs=MappingProxyType(locate({INPUT_NAME: graph.input, **states})),
        outputs=MappingProxyType(locate(outputs)),
        body_outputs=MappingProxyType(body_outputs),
        notes=MappingProxyType({index: tuple(notes) for index, notes in builder.notes.items()}),
    )


def _convert_to_nchw(builder: ScheduleBuilder, nodes: dict[str, Node], storage: Storage) -> None:
    for node in nodes.values():
        if node.layer:
            builder.layer = node.layer
        builder.nchw(node, storage)


def _lay_out(actions: Sequence[Action], kept: list[View]) -> Layout:
    steps = []
    uses: list[list[View]] = []
    for _, work in actions:
        views = []
        if isinstance(work, Step):
            steps.append(work)
            # The steps that are fused into this one run with it, so their tensors are in use until it ends.
            for earlier in uses[len(uses) - work.fused :]:
                views += earlier
        uses.append([*views, *work.views])
    return lay_out(steps, [*uses, kept])
