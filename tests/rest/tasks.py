from django_leases import action


@action(scopes=["site"], rest=True)
def echo(value=None):
    return value


@action(scopes=["tenant:{tenant}"], rest=True, unique="{tenant}", priority=5)
def sync(tenant):
    return tenant


@action(scopes=lambda size: {"tokens:model": size * 2}, rest=True)
def generate(size):
    return size


@action(scopes=["site"])
def private():
    raise ValueError("It broke.")
