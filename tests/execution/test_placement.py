"""Which node takes a candidate, and how much of it."""

import pytest

from chiptrial.errors import InputError
from chiptrial.execution.ray_cluster import TYPE_LABEL, NodeNeeds, RayNode, check_address
from chiptrial.processes import free_port
from chiptrial.spec.candidate import Candidate
from chiptrial.spec.prices.schema import Offer
from chiptrial.spec.workload.cluster import Placement

# The types are spelt as Ray spells them.
NODES = [
    RayNode("head", "h", {"memory": 1}, {}),
    RayNode("cpu", "h", {"CPU": 2}, {"pool": "graviton"}),
    RayNode("l4", "h", {"CPU": 8, "GPU": 1}, {TYPE_LABEL: "L4"}),
    RayNode("l40s", "h", {"CPU": 8, "GPU": 4}, {TYPE_LABEL: "L40S"}),
    RayNode("h100", "h", {"CPU": 96, "GPU": 8, "nvme": 1}, {TYPE_LABEL: "H100"}),
    RayNode("mi300x", "h", {"CPU": 96, "GPU": 8}, {TYPE_LABEL: "AMD-Instinct-MI300X-OAM"}),
    RayNode("v5e", "h", {"CPU": 24, "TPU": 4}, {TYPE_LABEL: "TPU-V5LITEPOD"}),
    RayNode("v6e", "h", {"CPU": 24, "TPU": 4}, {TYPE_LABEL: "TPU-V6E"}),
    RayNode("inf2", "h", {"CPU": 4, "neuron_cores": 2}, {TYPE_LABEL: "aws-neuron-core"}),
]


def needs(offered=None, **keys):
    offer = Offer(id="o", source="s", region="r", cores=8, accelerator=offered, rent={"hourly": 1})
    return NodeNeeds.of(Candidate(name="c", target="t", offers=["o"], **keys), [offer])


@pytest.mark.parametrize(
    ("wanted", "nodes"),
    [
        (needs("L4", device="cuda"), "l4"),
        (needs("L4", device="cuda", devices_per_replica=2), ""),
        (needs(device="cuda", accelerator="NVIDIA H100 SXM 80GB"), "h100"),
        (needs("MI300X", device="rocm"), "mi300x"),
        (needs("TPU v5e", device="tpu"), "v5e"),
        (needs("Inferentia2", device="neuron"), "inf2"),
        (needs("A10G", device="cuda", placement={"labels": {TYPE_LABEL: "L4"}}), "l4"),
        (needs(placement={"labels": {"pool": "graviton"}}), "cpu"),
        (needs(placement={"resources": {"nvme": 1}}), "h100"),
        (needs("L4", threads=32), "h100 mi300x"),
    ],
)
def test_a_candidate_fits_the_nodes_that_have_what_it_needs(wanted, nodes):
    assert [node.id for node in NODES if wanted.fits(node)] == nodes.split()


def test_a_build_takes_one_core_and_a_measurement_the_whole_node():
    node, on_cpu, on_gpu = NODES[3], needs(), needs("L40S", device="cuda")
    assert on_cpu.to_build_on(node) == {"CPU": 1}
    assert on_gpu.to_build_on(node) == {"CPU": 1, "GPU": 4}
    assert on_cpu.to_measure_on(node) == on_gpu.to_measure_on(node) == {"CPU": 8, "GPU": 4}


@pytest.mark.extra("ray")
def test_an_address_is_checked_before_ray_can_start_a_cluster_of_its_own():
    for address in ("local", "", "127.0.0.1", "http://127.0.0.1:8265", "127.0.0.1:99999"):
        with pytest.raises(InputError, match="not a cluster's address"):
            check_address(address)
    with pytest.raises(InputError, match="does not answer"):
        check_address(f"ray://127.0.0.1:{free_port()}")


def test_a_placement_is_read_back_as_a_record_stores_it():
    for stated in ({"labels": {"pool": "a"}}, {"ssh": "me@box"}):
        placement = Placement(**stated)
        assert Placement.model_validate(placement.model_dump()) == placement


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"ssh": "-oProxyCommand=true"}, "is not a host"),
        ({"ssh": "box -p 22"}, "is not a host"),
        ({"ssh": "box", "labels": {"pool": "a"}}, "Keep one"),
    ],
)
def test_an_ssh_host_is_one_word_and_no_option(stated, words):
    with pytest.raises(ValueError, match=words):
        Placement(**stated)
