use super::*;

const NOW: u64 = 100_000;
const BODY: &[u8] = b"the weights\nof a model";

fn fleet() -> SecretKey {
    SecretKey::new([1; 32])
}

fn board(enrolled: &str, name: &str) -> Identity {
    Identity { key: BoardKey::enrol(&fleet(), enrolled), address: Address::new(name.into()) }
}

fn answer(board: &Identity, asked: &Salt) -> Vec<u8> {
    board.answer(asked, &Answer { clock_ms: NOW, outcome: Ok(7) }, BODY)
}

fn ticket(board: &Identity) -> Ticket {
    Ticket { address: board.address.clone(), enrolled: board.key.name.clone(), clock_ms: NOW }
}

fn command(board: &Identity, key: &SecretKey) -> Vec<u8> {
    ticket(board).command(key, &salt(), &Command { conversation: None, request: Some(Request::Switch) }, BODY)
}

/// Each message that differs from `message` in one bit of a byte, or ends early.
fn damaged(message: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..message.len()).flat_map(|at| {
        let mut changed = message.to_vec();
        changed[at] ^= 1 << (at % 8);
        [changed, message[..at].to_vec()]
    })
}

#[test]
fn a_command_is_obeyed_once_soon_and_unchanged() {
    let (board, obeyed) = (board("unit-7", "unit-7"), &mut Obeyed::default());
    let (message, last) = (command(&board, &fleet()), NOW + LIFETIME.as_millis() as u64);
    assert!(damaged(&message).all(|message| board.open_command(&message, NOW, obeyed).is_err()));
    assert!(board.open_command(&command(&board, &SecretKey::new([2; 32])), NOW, obeyed).is_err());
    assert_eq!(board.open_command(&message, NOW - 1, obeyed).unwrap_err(), "it is out of date");

    let (_, head, body) = board.open_command(&message, NOW, obeyed).unwrap();
    assert!(matches!(head.request, Some(Request::Switch)) && body == BODY);
    assert!(board.open_command(&command(&board, &fleet()), last, obeyed).is_ok());
    assert_eq!(board.open_command(&message, last, obeyed).unwrap_err(), "it has been obeyed once already");
    assert_eq!(board.open_command(&message, last + 1, obeyed).unwrap_err(), "it is out of date");
    assert!(obeyed.0.is_empty());
}

#[test]
fn a_command_is_good_for_no_other_board_and_no_later_start() {
    let name = "unit-0123456789ab";
    let addressed = board("unit-{mac}", name);
    let message = command(&addressed, &fleet());
    let mut sibling = board("unit-{mac}", "unit-0123456789ac");
    sibling.address.instance = addressed.address.instance.clone();
    for (board, obeys) in [(board("unit-{mac}", name), false), (sibling, false), (addressed, true)] {
        assert_eq!(board.open_command(&message, NOW, &mut Obeyed::default()).is_ok(), obeys);
    }
}

#[test]
fn a_roll_call_needs_the_key_and_is_no_command() {
    let (board, asked) = (board("unit-7", "unit-7"), salt());
    let message = roll_call(&fleet(), &asked);
    assert_eq!(board.open_roll_call(&message), Some(asked));
    assert!(damaged(&message).all(|message| board.open_roll_call(&message).is_none()));
    assert_eq!(board.open_roll_call(&roll_call(&SecretKey::new([2; 32]), &asked)), None);
    assert!(board.open_command(&message, NOW, &mut Obeyed::default()).is_err());
}

#[test]
fn an_inquiry_is_answered_once_soon_and_by_its_own_board() {
    let (own, asked, obeyed) = (board("unit-7", "unit-7"), salt(), &mut Obeyed::default());
    let message = ticket(&own).inquiry(&fleet(), &asked, LIFETIME);
    assert!(damaged(&message).all(|message| own.open_inquiry(&message, NOW, obeyed).is_none()));
    assert_eq!(board("unit-7", "unit-7").open_inquiry(&message, NOW, obeyed), None);
    assert_eq!(own.open_inquiry(&message, NOW + LIFETIME.as_millis() as u64 + 1, obeyed), None);
    assert_eq!(own.open_inquiry(&roll_call(&fleet(), &asked), NOW, obeyed), None);
    assert_eq!(own.open_inquiry(&message, NOW, obeyed), Some((asked, LIFETIME / 2)));
    assert_eq!(own.open_inquiry(&message, NOW, obeyed), None);
}

#[test]
fn an_answer_is_believed_only_from_that_board_to_that_request() {
    let (own, asked) = (board("unit-7", "unit-7"), salt());
    let open = |board: &Identity, asked, message: &[u8]| {
        open_answer::<u8>(&fleet(), board.address.clone(), asked, message).map(|(_, head, body)| (head, body))
    };
    let (message, later) = (answer(&own, &asked), salt());
    assert_eq!(open(&own, &asked, &message), Some((Ok(7), BODY.into())));
    assert!(damaged(&message).all(|message| open(&own, &asked, &message).is_none()));
    assert_eq!(open(&own, &later, &message), None);
    assert_eq!(open(&board("unit-7", "unit-7"), &asked, &message), None);

    // A board's key speaks for the name that it was made for, whatever name its holder puts in it.
    let mut renamed = board("unit-8", "unit-7");
    renamed.key.name = "unit-7".into();
    for (board, is_believed) in [
        (renamed, false),
        (board("unit-8", "unit-7"), false),
        (board("unit-{mac}", "unit-7"), false),
        (board("unit-{mac}", "unit-0123456789ab"), true),
    ] {
        assert_eq!(
            open(&board, &asked, &answer(&board, &asked)).is_some(),
            is_believed,
            "{}",
            board.key.name
        );
    }
}

#[test]
fn only_plain_names_are_addresses() {
    let parse = |name: &str| Address::parse(&format!("tickwell/fleet/00/{name}/{}", "0".repeat(32)));
    assert_eq!(parse("Unit_7.a").unwrap().name, "Unit_7.a");
    for name in ["..", "-rf", "a\"b", "a\nb", "\u{1b}[2J", "é", "*", "{mac}", &"a".repeat(64)] {
        assert_eq!(parse(name), None, "{name}");
    }
}
