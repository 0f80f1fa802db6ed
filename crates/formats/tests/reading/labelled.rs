use whyslow_formats::Labelled;

use crate::pprof::{example, field, file, numbers, sample};
use crate::{gzip, stacks};

/// Each group's labels and cost.
fn groups(read: &Labelled) -> Vec<String> {
    let costs = read.profile.subtree_costs(0);
    read.groups.iter().map(|(root, labels)| format!("{labels:?} {}", costs[root.index()])).collect()
}

#[test]
fn each_set_of_labels_has_a_root() {
    let labelled = |stack: &[u8], value: u8, labels: &[[i64; 2]]| {
        let labels = labels.iter().flat_map(|label| field(3, &numbers(label)));
        field(2, &[field(1, stack), field(2, &[value]), labels.collect()].concat())
    };
    let samples = [
        labelled(&[1], 1, &[[3, 5], [1, 7]]),
        labelled(&[2, 1], 2, &[[1, 7], [10, 8], [3, 5]]),
        labelled(&[], 4, &[[3, 7]]),
        labelled(&[1], 8, &[[10, 5], [3, 0]]),
        sample(&[1], &[16]),
    ];
    let header = [field(6, b"span_id"), vec![9 << 3, 70, 10 << 3, 5], field(11, &numbers(&[3, 4]))].concat();
    let read = Labelled::from_pprof("input", &[file(&[[1, 2]], &samples), header].concat(), 100).unwrap();
    assert_eq!(groups(&read), [r#"{"samples": "square", "wall": "main"} 3"#, r#"{"wall": "square"} 4"#]);
    assert!(stacks(&read.profile, "samples").contains("[labels];[unknown] 4"));
    assert!(stacks(&read.profile, "samples").ends_with(", main 24"));
    assert_eq!((read.time, read.duration), (Some(70), 5));
    assert_eq!(read.period_type, ("wall".to_owned(), "milliseconds".to_owned()));
}

#[test]
fn text_is_read_as_it_is_said_to_be() {
    let text = b"a;b 1 2\r\n\r\na;c 3 4\r\na;c 3 4";
    assert_eq!(stacks(&Labelled::from_folded("input", text, 9).unwrap().profile, "samples"), "a;b 1 2, a;c 3 8");
    assert_eq!(stacks(&Labelled::from_lines("input", text, 9).unwrap().profile, "samples"), "a;b 1 2 1, a;c 3 4 2");
    assert_eq!(Labelled::from_folded("input", b"", 9).unwrap().profile.total(0), 0);
}

#[test]
fn what_would_pass_for_one_line_is_refused() {
    for read in [Labelled::from_folded, Labelled::from_lines] {
        assert!(read("input", b"a 1\rb 2\r", 9).unwrap_err().to_string().contains("CR alone"));
        assert!(read("input", &example(), 9).unwrap_err().to_string().contains("it is pprof"));
        let wide: Vec<_> = "\u{feff}a 1\r\nb 1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read("input", &wide, 9).unwrap().profile.total(0), 2);
    }
}

#[test]
fn nothing_is_unpacked_and_frames_are_bounded() {
    assert!(Labelled::from_pprof("input", &gzip(&example()), 100).is_err());
    for refused in [Labelled::from_pprof("input", &example(), 3), Labelled::from_folded("input", b"a;b;c;d 1", 3)] {
        assert!(refused.unwrap_err().to_string().contains("limit of 3 frames"));
    }
}
