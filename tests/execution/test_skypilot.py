"""The real SkyPilot against moto's EC2, in a namespace with nothing but loopback.

moto boots nothing, so a launch gets as far as waiting for its machine's sshd.
"""

import base64
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
import yaml

from chiptrial.errors import CandidateError
from chiptrial.execution.environments import Recipe, make
from chiptrial.execution.renting.renter import rentals_of
from chiptrial.execution.renting.skypilot import REQUIREMENT
from support import ROOT
from support.networks import Namespace
from support.runs import until

pytestmark = pytest.mark.long

SUPPORT = ROOT / "tests/support"
CATALOG = """InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,\
Region,AvailabilityZone,Arch,LocalDiskType,NVMeSupported,LocalDiskSize,LocalDiskCount
c7i.2xlarge,,,8,16,,0.357,0.15,us-east-1,use1-az6,x86_64,,,,
g6.xlarge,L4,1,4,16,,0.8048,0.3,us-east-1,use1-az6,x86_64,,,,
p5.48xlarge,H100,8,192,2048,,55.04,20,us-east-1,use1-az6,x86_64,,,,
"""
IMAGES = ("cpu-ubuntu-ray256", "gpu-ubuntu-cuda13-ray256", "gpu-ubuntu")
# All but the first are what SkyPilot, left to itself, sends whatever its config says.
CREDENTIALS = {
    ".aws/credentials": "[default]\naws_access_key_id=testing\naws_secret_access_key=testing\n",
    ".lambda_cloud/lambda_keys": "api_key = secret-of-lambda\n",
    ".cache/huggingface/token": "secret-of-the-hub",
}
# It has no way to the internet in its default network, and refuses SkyPilot's policy for a role.
ACCOUNT = """
gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
table = ec2.describe_route_tables()["RouteTables"][0]
ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=table["VpcId"])
anywhere = {"DestinationCidrBlock": "0.0.0.0/0", "GatewayId": gateway}
ec2.create_route(RouteTableId=table["RouteTableId"], **anywhere)
role, profile = {"RoleName": "skypilot-v1"}, {"InstanceProfileName": "skypilot-v1"}
iam.create_role(**role, AssumeRolePolicyDocument="{}")
iam.create_instance_profile(**profile)
iam.add_role_to_instance_profile(**role, **profile)
"""
CLIENTS = "import boto3, json; ec2, iam = map(boto3.client, ('ec2', 'iam'))"


class Cloud:
    def __init__(self, namespace, python, env):
        self.namespace, self.python, self.env = namespace, python, env

    def start(self, *command, folder="/"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.namespace.inside(folder), *command], env=self.env, **pipes)

    def ask(self, expression, first=""):
        script = f"{CLIENTS}\n{first}\nprint(json.dumps({expression}, default=str))"
        with self.start(self.python, "-c", script) as asking:
            return json.load(asking.stdout)

    def instances(self):
        reservations = self.ask("ec2.describe_instances()")["Reservations"]
        return [instance for each in reservations for instance in each["Instances"]]

    def rent(self, project, *instances):
        return self.start(sys.executable, SUPPORT / "renting_script.py", *instances, folder=project)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHIPTRIAL_NODE_FOLDER", str(ROOT / ".venv/side"))
        try:  # the first is the one that chiptrial then finds made
            _, python = (
                make(Recipe(requirements=[r])) for r in (REQUIREMENT.format("aws"), "moto[server]")
            )
        except CandidateError as error:
            pytest.skip(str(error))
        env = os.environ | {"HOME": str(home), "CHIPTRIAL_MAX_SPEND": "100"}
    env |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:5000", "AWS_DEFAULT_REGION": "us-east-1"}
    env |= {"HF_TOKEN": "secret-of-the-hub"}
    env |= {"PIP_NO_BUILD_ISOLATION": "0"}  # pip reads this backwards: it builds with what is there
    for name, text in CREDENTIALS.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
    with Namespace() as namespace:
        assert namespace.do("ip route") == ""
        cloud = Cloud(namespace, python, env)
        moto = cloud.start("sh", "-c", f"exec {python} {SUPPORT}/moto_cloud.py 5000 2>/dev/null")
        while ":5000 " not in namespace.do("ss -ltn"):
            assert moto.poll() is None
            time.sleep(0.2)
        image = cloud.ask("ec2.describe_images()", first=ACCOUNT)["Images"][0]["ImageId"]
        (catalog := home / ".sky/catalogs/v8/aws").mkdir(parents=True)
        (catalog / "vms.csv").write_text(CATALOG)
        rows = "".join(
            f"skypilot:custom-{tag},us-east-1,ubuntu,22.04,{image},1\n" for tag in IMAGES
        )
        (catalog / "images.csv").write_text(f"Tag,Region,OS,OSVersion,ImageId,CreationDate\n{rows}")
        quotas = "InstanceType,OnDemandInstanceCode,SpotInstanceCode\n"
        (catalog / "instance_quota_mapping.csv").write_text(quotas)
        yield cloud
    moto.communicate()


def test_no_quota_no_stock_and_no_such_machine_each_give_a_plain_reason(cloud, tmp_path):
    said, _ = cloud.rent(tmp_path, "g6.xlarge", "p5.48xlarge", "x9.huge").communicate()
    assert "g6.xlarge failed: Your account has no quota for g6.xlarge in aws us-east-1" in said
    assert "p5.48xlarge failed: The cloud has no p5.48xlarge in aws us-east-1 in stock" in said
    assert "x9.huge failed: SkyPilot cannot rent x9.huge" in said
    assert [(each.cost, bool(each.ended_at)) for each in rentals_of(tmp_path)] == [(0, True)] * 2


def test_a_machine_gets_a_deadline_and_no_credential_and_goes_when_we_are_killed(cloud, tmp_path):
    with cloud.rent(tmp_path, "c7i.2xlarge") as run:
        assert run.stdout.readline().split() == ["c7i.2xlarge", "costs", "0.365"]
        (instance,) = until(lambda: cloud.instances(), seconds=90, every_s=2)
        with closing(sqlite3.connect(tmp_path / ".chiptrial/rented/aws/.sky/state.db")) as state:
            ((launched,),) = state.execute("select yaml from cluster_yaml")
        psutil.Process(run.pid).children()[0].send_signal(signal.SIGKILL)
    assert (instance["InstanceType"], "IamInstanceProfile" in instance) == ("c7i.2xlarge", True)
    asked = {"InstanceId": instance["InstanceId"], "Attribute": "userData"}
    booting = base64.b64decode(
        cloud.ask(f"ec2.describe_instance_attribute(**{asked})")["UserData"]["Value"]
    )
    assert "shutdown -h +47" in yaml.safe_load(booting)["runcmd"]
    sent = list(yaml.safe_load(launched)["file_mounts"])
    assert [name for name in sent if not name.startswith("~/.sky/")] == []
    until(lambda: rentals_of(tmp_path)[0].ended_at)
    assert [each["State"]["Name"] for each in cloud.instances()] == ["terminated"]
