import pymongo
import pytest
from bson import ObjectId, Timestamp
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from drivers import Client
from evtoutbox import Message, Receipt, SetupError
from evtoutbox.pymongo import Inbox, Outbox
from servers import TOMORROW, assert_intact, exercise, mongo, stored, url_of

both = pytest.mark.parametrize("driver", ["pymongo", "pymongo-async"])


def test_the_clients_settings_change_nothing(p):
    options = {"readPreference": "secondaryPreferred", "document_class": RawBSONDocument, "maxPoolSize": 1}
    with pymongo.MongoClient(url_of("mongodb"), **options) as client, client.start_session() as session:
        db = client.get_default_database(write_concern=pymongo.WriteConcern(w=0))
        session.with_transaction(lambda tx: exercise(Outbox(db.outbox), Inbox(db.inbox), tx, p))
    assert_intact(url_of("mongodb"), p)


@both
@pytest.mark.parametrize("call", ["enqueue", "cancel", "mark_seen"])
def test_an_id_past_the_snapshot_gets_the_drivers_retryable_error(driver, call, p):
    client, message = Client(driver, url_of("mongodb")), Message("t", b"", id=p, deliver_after=TOMORROW)
    with client.transaction("rollback") as old:
        old.enqueue(Message("t", b""))
        with client.transaction() as tx:
            tx.enqueue(message)
            tx.mark_seen(p)
        with pytest.raises(OperationFailure) as failure:
            getattr(old, call)(message if call == "enqueue" else p)
    assert failure.value.has_error_label("TransientTransactionError")


def test_an_object_id_is_its_hex():
    id = ObjectId()
    fields = {"topic": "t", "payload": "", "priority": 0, "status": "pending", "seq": Timestamp(0, 0)}
    mongo().outbox.insert_one({"_id": id, "deliver_after": TOMORROW, **fields})
    with Client("pymongo", url_of("mongodb")).transaction() as tx:
        assert tx.enqueue(Message("t", b"", id=str(id))) == [Receipt(str(id), True)]
        assert tx.cancel(str(id)) == ["cancelled"]
    assert mongo().outbox.find_one(id) is None


def claim(id):
    return {"_id": id, "tickets": [{"_id": id, "seq": mongo().outbox.find_one(id)["seq"], "epoch": 0}]}


@both
def test_an_open_cancel_and_a_claim_exclude_each_other(driver, p):
    client, claims = Client(driver, url_of("mongodb")), mongo()["outbox.claims"]
    with client.transaction() as tx:
        tx.enqueue(*(Message("t", b"", id=p + name, deliver_after=TOMORROW) for name in ("held", "free")))
    claims.insert_one(claim(p + "held"))
    with client.transaction() as tx, mongo().client.start_session() as relay:
        assert tx.cancel(p + "held", p + "free") == ["too_late", "cancelled"]
        relay.start_transaction()
        with pytest.raises(OperationFailure, match=r"Write ?[Cc]onflict"):
            claims.insert_one(claim(p + "free"), session=relay)
    assert stored("mongodb", p) == ["held"]
    assert claims.delete_many({}).deleted_count == 1


def test_a_copy_is_reported_after_a_majority_read(p):
    class Reads(pymongo.monitoring.CommandListener):
        def started(self, event):
            concerns.append(event.command.get("readConcern", {}))

        succeeded = failed = lambda self, event: None

    concerns = []
    with pymongo.MongoClient(url_of("mongodb"), event_listeners=[Reads()]) as client:
        db = client.get_default_database()
        for waits in (0, 2):
            with client.start_session() as session, session.start_transaction():
                Outbox(db.outbox).enqueue(session, Message("t", b"", id=p))
                Inbox(db.inbox).mark_seen(session, p)
            assert sum(c.get("level") == "majority" and "afterClusterTime" in c for c in concerns) == waits


def test_wants_a_collection():
    with pytest.raises(SetupError, match=r"db\.outbox, not Database"):
        Outbox(mongo())
