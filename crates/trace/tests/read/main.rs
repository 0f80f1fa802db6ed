//! Every format must give the profile that its commits give when handed straight to the folder.

mod binary;
mod columns;
mod counters;
mod damage;
mod logs;
mod run;
mod streams;
mod waves;
mod writers;
