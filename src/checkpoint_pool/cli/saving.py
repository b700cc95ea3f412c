"""`sckpt save`"""

import json

import click

import checkpoint_pool


@click.command()
@click.argument("job", required=False)
@click.option("--label", default="", metavar="TEXT", help="A note to show beside the checkpoint.")
@click.option("--wait", is_flag=True, help="Also wait for its checksums, its format checks and its second copy.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def save(job: str | None, label: str, wait: bool, as_json: bool) -> None:
    """Make a checkpoint, and print its REF.

    Inside a job, saves $CHECKPOINT_DIR as it is now. With JOB, sends that job its --checkpoint-signal and
    waits for what it writes. A job with no signal is saved when its writing pauses.
    """
    label = label.encode(errors="replace").decode()
    if job is None:
        ref = checkpoint_pool.save(label, wait=wait)
    else:
        from checkpoint_pool.model.ref import parse_ref
        from checkpoint_pool.rpc import local
        from checkpoint_pool.rpc.user_calls import SaveJob

        ref = local.ask(SaveJob(parse_ref(job), label, wait))
    click.echo(json.dumps({"ref": ref}) if as_json else ref)
