"""A private Ray never grows, so what does not fit into it is refused instead of waited for."""

from distmvs.errors import InputError


def require_room_here(subject: str, cpus: float, gpus: float) -> None:
    import ray

    present = ray.cluster_resources()
    for resource, needed in (("CPU", cpus), ("GPU", gpus)):
        if needed > present.get(resource, 0):
            cause = f"{needed:g} {resource} needed, and this machine has {present.get(resource, 0):g}"
            raise InputError(subject, cause, "Ask for less, or submit the job to a cluster")
