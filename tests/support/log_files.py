"""One curve in each format of log."""

import json
import struct


def masked_crc(data):
    """CRC-32C a bit at a time."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def nested(number, content):
    return varint(8 * number + 2) + varint(len(content)) + content


def event(step, tag, value, style="simple"):
    body = {
        "simple": b"\x15" + struct.pack("<f", value),
        "content": nested(8, b"\x08\x01" + nested(4, struct.pack("<f", value))),
        "double": nested(8, b"\x08\x02" + nested(6, struct.pack("<d", value))),
        "image": nested(4, bytes(1000)),
    }[style]
    summary = nested(5, nested(1, nested(1, tag.encode()) + body))
    record = b"\x09" + struct.pack("<d", 1.7e9) + b"\x10" + varint(step) + summary
    size = struct.pack("<Q", len(record))
    return size + masked_crc(size) + record + masked_crc(record)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


POINTS = {100: 2.0, 200: 1.5, 300: 0.25}


RECORDS = [{"step": step, "loss": loss} for step, loss in POINTS.items()]


SUMMARY = {"step": 300, "train_loss": 1.25, "train_runtime": 9.0}


EVENTS = b"".join(event(step, "val/loss", loss) for step, loss in POINTS.items())


FORMS = {
    "plain.csv": "Step;LOSS\n100;2\n200;1,5\n300;0,25\n",
    "keras.log": "epoch,loss\r\n100,2\r\n200,1.5\r\nepoch,loss\r\n300,0.25\r\n",
    "metrics.csv": "epoch,lr,step,val_loss\n0,1,99,\n0,,100,2\n1,,200,1.5\n2,1,250,\n2,,300,.25\n",
    "wandb.csv": '"Step","a - loss","a - loss__MIN"\n"100","2","0"\n"200","1.5","0"\n300,.25,0\n',
    "run-a-tag-loss.csv": "Wall time,Step,Value\n1.7e9,100,2\n1.8e9,200,1.5\n1.9e9,300,0.25\n",
    "loss": "1700000000000 2.0 100\n1700000000001 1.5 200\n1700000000002 0.25 300\n",
    "long.csv": "step,key,value\n100,loss,2\n100,lr,1\n200,loss,1.5\n200,lr,1\n300,loss,.25\n",
    "lines.txt": lines({"config": {"lr": 0.1}}, *RECORDS),
    "pasted.jsonl": "```json\n// run 7\n" + lines(*RECORDS) + "```\n",
    "nested.jsonl": lines(*({"step": s, "val": {"loss": str(v)}} for s, v in POINTS.items())),
    "list.json": json.dumps(RECORDS, indent=1).encode("utf-16"),
    "columns.json": json.dumps({"step": list(POINTS), "loss": list(POINTS.values())}),
    "val_loss.json": json.dumps([[1.7e9, *point] for point in POINTS.items()]),
    "trainer_state.json": json.dumps({"global_step": 300, "log_history": [*RECORDS, SUMMARY]}),
    "events": EVENTS + event(300, "picture", 0, "image"),
    "tensors": b"".join(event(step, "loss", loss, "content") for step, loss in POINTS.items()),
    "doubles": b"".join(event(step, "loss", loss, "double") for step, loss in POINTS.items()),
}


def points(curve):
    return dict(zip(curve.step.values.tolist(), curve.values.tolist(), strict=True))
